//! Error handlers, and which of them hears of a failure.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use mica::ErrorClass;

use super::{Comm, Object, Tag, Win, freed, kind};
use crate::arguments::Handle;
use crate::constants::{
    MPI_COMM_SELF, MPI_COMM_WORLD, MPI_ERRHANDLER_NULL, MPI_ERRORS_ABORT, MPI_ERRORS_ARE_FATAL,
    MPI_ERRORS_RETURN,
};
use crate::failure::{Failure, Result};
use crate::process::lock;
use crate::{Abi, error_codes, process};

/// Gets pointers to the handle of the communicator or window, and to the error code.
pub type Callback = unsafe extern "C" fn(*mut usize, *mut i32, ...);

pub enum Errhandler {
    /// `MPI_ERRORS_ARE_FATAL`, and `MPI_ERRORS_ABORT`, as a job does not outlive a rank.
    Fatal,
    Return,
    User {
        callback: Callback,
        /// The kind of object that it was made for.
        serves: Tag,
        /// The program's handles to it, and the objects that have it.
        references: AtomicUsize,
    },
}

impl Object for Errhandler {
    kind!(
        Errhandler,
        "error handler",
        Errhandler,
        MPI_ERRHANDLER_NULL,
        Errhandler
    );

    fn predefined(handle: u32) -> Option<&'static Self> {
        static FATAL: Errhandler = Errhandler::Fatal;
        static RETURN: Errhandler = Errhandler::Return;
        if handle == MPI_ERRORS_ARE_FATAL.handle() || handle == MPI_ERRORS_ABORT.handle() {
            return Some(&FATAL);
        }
        (handle == MPI_ERRORS_RETURN.handle()).then_some(&RETURN)
    }
}

fn retain(handle: u32) -> u32 {
    if let Some(Errhandler::User { references, .. }) = Errhandler::find(handle) {
        references.fetch_add(1, Relaxed);
    }
    handle
}

/// Gives up one reference to a handler.
pub fn release(handle: u32) {
    if let Some(Errhandler::User { references, .. }) = Errhandler::find(handle)
        && references.fetch_sub(1, AcqRel) == 1
    {
        Errhandler::table().remove(handle);
    }
}

/// A communicator or window.
pub trait HasHandler: Object {
    fn handler(&self) -> &Assigned;
}

/// The handler that the program has given an object, if any.
#[derive(Default)]
pub struct Assigned(Mutex<Option<u32>>);

impl Assigned {
    /// `handler`, if it suits an object of kind `T`.
    pub fn new<T: Object>(handler: Handle<Errhandler>) -> Result<Self> {
        if matches!(handler.get()?, Errhandler::User { serves, .. } if *serves != T::KIND.tag) {
            let problem = format!("was not made for a {}", T::KIND.noun);
            return Err(Failure::argument(
                ErrorClass::Errhandler,
                handler.name,
                problem,
            ));
        }
        Ok(Self(Mutex::new(Some(retain(handler.raw)))))
    }

    pub fn replace(&self, other: Self) {
        std::mem::swap(&mut *lock(&self.0), &mut *lock(&other.0));
    }

    /// A reference to the handler, which the caller must [`release`].
    pub fn share(&self) -> u32 {
        lock(&self.0).map_or(MPI_ERRORS_ARE_FATAL.handle(), retain)
    }
}

impl Clone for Assigned {
    fn clone(&self) -> Self {
        Self(Mutex::new(lock(&self.0).map(retain)))
    }
}

impl Drop for Assigned {
    fn drop(&mut self) {
        if let Some(handle) = *lock(&self.0) {
            release(handle);
        }
    }
}

/// The object that answers for `owner`'s errors, and its handler. Errors without a valid owner go
/// to `MPI_COMM_SELF` since MPI 4.0, and went to `MPI_COMM_WORLD` before. Programs of both ages
/// work if the first counts only once it has been given a handler.
///
/// Programs built for MPICH count on the same for any object that was never given a handler.
fn in_charge(owner: u32) -> Option<(u32, Assigned)> {
    let of_comm = |handle| Comm::find(handle).map(|comm| (handle, comm.handler().clone()));
    of_comm(owner)
        .or_else(|| Win::find(owner).map(|win| (owner, win.handler().clone())))
        .or_else(|| Some((owner, freed::handler_of(owner)?)))
        .filter(|(_, own)| {
            Abi::pick(true, lock(&own.0).is_some()) || owner == MPI_COMM_WORLD.handle()
        })
        .or_else(|| of_comm(MPI_COMM_SELF.handle()).filter(|(_, own)| lock(&own.0).is_some()))
        .or_else(|| of_comm(MPI_COMM_WORLD.handle()))
}

/// Calls the handler in charge of `owner`. Returns only if that lets the program go on.
pub fn invoke(owner: u32, mut code: i32, message: &str) {
    let fatal = (owner, MPI_ERRORS_ARE_FATAL.handle());
    let (owner, handler) = in_charge(owner).map_or(fatal, |(owner, own)| (owner, own.share()));
    match Errhandler::find(handler) {
        Some(Errhandler::Return) => {}
        // SAFETY: the program gave this function for this purpose. Either ABI finds its handle at
        // the start of a `usize`.
        Some(Errhandler::User { callback, .. }) => unsafe {
            callback(&mut (owner as usize), &mut code);
        },
        Some(Errhandler::Fatal) | None => {
            let rank = process::universe().map(|universe| universe.world().rank());
            let place = rank.map_or(String::new(), |rank| format!(" on rank {rank}"));
            let status = if (1..=125).contains(&code) { code } else { 1 };
            process::abort(
                status,
                &format!("{message} ({}{place})", error_codes::name(code)),
            );
        }
    }
    release(handler);
}
