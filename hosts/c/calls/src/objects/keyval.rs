//! Attribute keys, which tie the program's callbacks to the Rust API's.

use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};

use mica::ErrorClass;
use mica::raw::{Attributes, Keyval};

use super::{Callback, Object, Tag, kind};
use crate::arguments::{Address, Int};
use crate::constants::{MPI_COMM_DUP_FN, MPI_KEYVAL_INVALID};
use crate::error_codes::call_back;
use crate::failure::Result;
use crate::fortran::Integers;
use crate::handles::handle_to_c;

/// A copy callback: from Mica's handle, the key's number and the value, the duplicate's value.
pub type Copier = dyn Fn(u32, i32, usize) -> mica::Result<Option<usize>> + Send + Sync;
/// A delete callback, with the same arguments.
pub type Deleter = dyn Fn(u32, i32, usize) -> mica::Result<()> + Send + Sync;

/// Runs a callback with a C handle for Mica's handle.
type WithHandle = fn(u32, &mut dyn FnMut(usize) -> i32) -> i32;

/// What a key does with its attributes.
pub struct KeyCallbacks {
    pub copy: Callback<Copier>,
    pub delete: Callback<Deleter>,
    /// The program's `extra_state`.
    pub state: usize,
    /// The values that Fortran has set.
    pub integers: Arc<Integers>,
}

/// A communicator, datatype or window.
pub trait HasAttributes: Object {
    fn attributes(&self) -> &Attributes;

    /// `Some` if `key` is predefined for this kind of object: the value, if it has one.
    fn predefined_attribute(&self, _key: Int) -> Option<Option<usize>> {
        None
    }
}

pub struct Key {
    pub keyval: Keyval,
    pub uses: Arc<Uses>,
    serves: Tag,
    freed: AtomicBool,
}

/// Keeps a key's number valid until the program has freed it and every attribute that has it.
pub struct Uses {
    number: OnceLock<u32>,
    count: AtomicUsize,
    pub callbacks: KeyCallbacks,
}

impl Uses {
    fn number(&self) -> u32 {
        *self.number.wait()
    }

    /// Counts an attribute that now has `value`.
    pub fn add(&self, value: usize) {
        self.callbacks.integers.retain(value);
        self.count.fetch_add(1, Relaxed);
    }

    /// Undoes [`Self::add`].
    pub fn remove(&self, value: usize) {
        self.callbacks.integers.release(value);
        self.release();
    }

    fn release(&self) {
        if self.count.fetch_sub(1, AcqRel) == 1 {
            Key::table().remove(self.number());
        }
    }
}

impl Object for Key {
    kind!(Key, "attribute key", Keyval, MPI_KEYVAL_INVALID, Key);
}

impl Key {
    /// Makes a key for objects of the kind `serves`, and returns its number.
    pub fn create(serves: Tag, callbacks: KeyCallbacks) -> Result<u32> {
        let uses = Arc::new(Uses {
            number: OnceLock::new(),
            count: AtomicUsize::new(1),
            callbacks,
        });
        let (copied, deleted) = (uses.clone(), uses.clone());
        let copy = move |owner, value| {
            let copy = copied.callbacks.copy.caller();
            Ok(copy(owner as u32, copied.number() as i32, value)?
                .inspect(|&value| copied.add(value)))
        };
        let delete = move |owner, value| {
            let delete = deleted.callbacks.delete.caller();
            delete(owner as u32, deleted.number() as i32, value).map(|()| deleted.remove(value))
        };
        let keyval = Keyval::new(copy, delete);
        let (number, key) = Self::table().insert(Self {
            keyval,
            uses,
            serves,
            freed: AtomicBool::new(false),
        })?;
        Ok(*key.uses.number.get_or_init(|| number))
    }

    /// Gives up the program's own use of the key, however often it says so.
    pub fn free<T: Object>(number: Int) -> Result {
        let key = Self::of::<T>(number)?;
        if !key.freed.swap(true, Relaxed) {
            Arc::clone(&key.uses).release();
        }
        Ok(())
    }

    /// The key with this number, which must have been made for a `T`.
    pub fn of<T: Object>(number: Int) -> Result<&'static Self> {
        let key = Self::table()
            .get(number.int() as u32)
            .filter(|key| key.serves == T::KIND.tag);
        key.ok_or_else(|| {
            let problem = format!("must be a key that the program made for a {}", T::KIND.noun);
            number.invalid(ErrorClass::Keyval, &problem)
        })
    }
}

impl KeyCallbacks {
    /// Callbacks with the types that the standard gives them in C. Either may be null.
    pub fn of_c(copy: Address, delete: Address, state: Address) -> Self {
        Self::of_c_with(copy, delete, state, |owner, call| call(handle_to_c(owner)))
    }

    /// Like [`of_c`](Self::of_c), with the C handle that `with_handle` makes.
    pub fn of_c_with(
        copy: Address,
        delete: Address,
        state: Address,
        with_handle: WithHandle,
    ) -> Self {
        let state = state.raw().expose_provenance();
        Self {
            copy: Callback::new(copy, copier(copy, state, with_handle)),
            delete: Callback::new(delete, deleter(delete, state, with_handle)),
            state,
            integers: Arc::default(),
        }
    }
}

fn copier(function: Address, state: usize, with_handle: WithHandle) -> Arc<Copier> {
    type Function =
        unsafe extern "C-unwind" fn(usize, i32, usize, usize, *mut usize, *mut i32) -> i32;
    if function.is(MPI_COMM_DUP_FN) {
        return Arc::new(|_, _, value| Ok(Some(value)));
    }
    // SAFETY: the type of every kind of copy callback.
    let Ok(call) = (unsafe { function.function::<Function>() }) else {
        return Arc::new(|_, _, _| Ok(None));
    };
    Arc::new(move |owner, key, value| {
        let (mut copy, mut flag) = (value, 0);
        // SAFETY: the program gave this function for this purpose.
        let mut call = |owner| unsafe { call(owner, key, state, value, &mut copy, &mut flag) };
        call_back("attribute's copy", || with_handle(owner, &mut call))?;
        Ok((flag != 0).then_some(copy))
    })
}

fn deleter(function: Address, state: usize, with_handle: WithHandle) -> Arc<Deleter> {
    type Function = unsafe extern "C-unwind" fn(usize, i32, usize, usize) -> i32;
    // SAFETY: the type of every kind of delete callback.
    let Ok(call) = (unsafe { function.function::<Function>() }) else {
        return Arc::new(|_, _, _| Ok(()));
    };
    Arc::new(move |owner, key, value| {
        // SAFETY: the program gave this function for this purpose.
        let mut call = |owner| unsafe { call(owner, key, value, state) };
        call_back("attribute's delete", || with_handle(owner, &mut call))
    })
}
