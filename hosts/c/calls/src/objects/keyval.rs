//! Attribute keys, which tie the program's callbacks to the Rust API's.

use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};

use mica::ErrorClass;
use mica::raw::{Attributes, Keyval};

use super::{Object, Tag, kind};
use crate::arguments::{Address, Int};
use crate::constants::{MPI_COMM_DUP_FN, MPI_KEYVAL_INVALID};
use crate::error_codes::from_callback;
use crate::failure::Result;

type CopyCallback = unsafe extern "C" fn(usize, i32, usize, usize, *mut usize, *mut i32) -> i32;
type DeleteCallback = unsafe extern "C" fn(usize, i32, usize, usize) -> i32;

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
}

impl Uses {
    fn number(&self) -> u32 {
        *self.number.wait()
    }

    pub fn add(&self) {
        self.count.fetch_add(1, Relaxed);
    }

    pub fn remove(&self) {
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
    pub fn create(serves: Tag, copy: Address, delete: Address, state: Address) -> Result<u32> {
        let uses = Arc::new(Uses {
            number: OnceLock::new(),
            count: AtomicUsize::new(1),
        });
        let state = state.raw().expose_provenance();
        let keyval = Keyval::new(
            copier(copy, state, uses.clone()),
            deleter(delete, state, uses.clone()),
        );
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
            Arc::clone(&key.uses).remove();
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

fn copier(
    function: Address,
    state: usize,
    uses: Arc<Uses>,
) -> impl Fn(usize, usize) -> mica::Result<Option<usize>> + use<> {
    let duplicates = function.is(MPI_COMM_DUP_FN);
    // SAFETY: the type of every kind of copy callback. The special value is never called.
    let callback = unsafe { function.function::<CopyCallback>() }.ok();
    move |owner, value| {
        let (mut copy, mut flag) = (value, i32::from(duplicates));
        if let Some(callback) = callback.filter(|_| !duplicates) {
            let number = uses.number() as i32;
            // SAFETY: the program gave this function for this purpose.
            let code = unsafe { callback(owner, number, state, value, &mut copy, &mut flag) };
            from_callback(code, "attribute's copy")?;
        }
        Ok((flag != 0).then_some(copy).inspect(|_| uses.add()))
    }
}

fn deleter(
    function: Address,
    state: usize,
    uses: Arc<Uses>,
) -> impl Fn(usize, usize) -> mica::Result<()> + use<> {
    // SAFETY: the type of every kind of delete callback.
    let callback = unsafe { function.function::<DeleteCallback>() }.ok();
    move |owner, value| {
        if let Some(callback) = callback {
            // SAFETY: the program gave this function for this purpose.
            let code = unsafe { callback(owner, uses.number() as i32, value, state) };
            from_callback(code, "attribute's delete")?;
        }
        uses.remove();
        Ok(())
    }
}
