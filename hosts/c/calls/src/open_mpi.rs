//! Open MPI's handles, which are addresses, and Mica's, which are numbers.
//!
//! | Object | In C | In Mica | In Fortran |
//! | --- | --- | --- | --- |
//! | Predefined | The address of an exported object | Its kind above the Fortran integer | Below 128 |
//! | Made by the program | Mica's handle above a set bit | From its table | The same |
//!
//! An exported object may lie in the executable, so the addresses are known only once the library
//! is loaded. They are looked up, and never read through: programs pass garbage for unused arguments.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use crate::Constant;
use crate::process::lock;

/// The predefined handles of one kind.
const FORTRAN_RANGE: u32 = 128;
/// The bound below which every predefined handle lies.
const PREDEFINED: usize = 12 * FORTRAN_RANGE as usize;
/// The size of the hash table. Objects are at least 256 bytes apart, so those of one file do not
/// collide in this many buckets.
const BUCKETS: usize = 512;
/// The handle that no object has.
const INVALID: u32 = 0;

struct Bucket {
    address: AtomicUsize,
    handle: AtomicU32,
}

static ADDRESSES: [AtomicUsize; PREDEFINED] = [const { AtomicUsize::new(0) }; _];
/// A hash table with linear probing. An empty bucket gives the null pointer the invalid handle.
static HANDLES: [Bucket; BUCKETS] = [const {
    Bucket {
        address: AtomicUsize::new(0),
        handle: AtomicU32::new(INVALID),
    }
}; _];
/// The handle of each [`Alias`].
static ALIASES: Mutex<BTreeMap<usize, u32>> = Mutex::new(BTreeMap::new());

#[inline(always)]
fn home(address: usize) -> usize {
    (address >> 8) % BUCKETS
}

/// The bucket that has `address`, or the empty one where it belongs.
#[inline]
fn bucket(address: usize) -> &'static Bucket {
    let mut index = home(address);
    while ![address, 0].contains(&HANDLES[index].address.load(Relaxed)) {
        index = (index + 1) % BUCKETS;
    }
    &HANDLES[index]
}

/// Notes where the predefined objects are. The library calls this as it is loaded.
pub fn locate_objects(objects: &[(Constant, *mut u8)]) {
    for (constant, object) in objects {
        let address = object.expose_provenance();
        ADDRESSES[constant.open_mpi as usize].store(address, Relaxed);
        let bucket = bucket(address);
        bucket.address.store(address, Relaxed);
        bucket.handle.store(constant.open_mpi as u32, Relaxed);
    }
}

#[inline(always)]
pub(crate) fn from_c(handle: usize) -> u32 {
    if handle & 1 == 1 {
        return (handle >> 1) as u32;
    }
    let first = &HANDLES[home(handle)];
    match first.address.load(Relaxed) == handle {
        true => first.handle.load(Relaxed),
        false => search(handle),
    }
}

#[cold]
fn search(address: usize) -> u32 {
    match bucket(address).handle.load(Relaxed) {
        INVALID => lock(&ALIASES).get(&address).copied().unwrap_or(INVALID),
        handle => handle,
    }
}

#[inline(always)]
pub(crate) fn to_c(handle: u32) -> usize {
    match ADDRESSES.get(handle as usize) {
        Some(address) => address.load(Relaxed),
        None => (handle as usize) << 1 | 1,
    }
}

#[inline]
pub(crate) fn to_fortran(handle: u32) -> i32 {
    match handle {
        INVALID => -1,
        _ if (handle as usize) < PREDEFINED => (handle % FORTRAN_RANGE) as i32,
        _ => handle as i32,
    }
}

/// The handle for a Fortran integer of the kind whose null handle is `null`.
#[inline]
pub(crate) fn from_fortran(number: i32, null: u32) -> u32 {
    match number as u32 {
        number @ ..FORTRAN_RANGE => null - null % FORTRAN_RANGE + number,
        number if (number as usize) < PREDEFINED || number > i32::MAX as u32 => INVALID,
        number => number,
    }
}

/// The words of an error handler's object, which is as large as a communicator's and more.
pub(crate) type Fields = [AtomicUsize; 128];

/// A second C handle for an object, with zeroed memory behind it. Open MPI's library of C++
/// bindings reads and writes through a few of the handles that it gets.
pub(crate) struct Alias(Box<Fields>);

impl Alias {
    pub fn new() -> Self {
        Self(Box::new([const { AtomicUsize::new(0) }; _]))
    }

    pub fn fields(&self) -> &Fields {
        &self.0
    }

    /// Makes this stand for `handle`, and returns it as a C handle.
    pub fn bind(&self, handle: u32) -> usize {
        let address = self.0.as_ptr().expose_provenance();
        lock(&ALIASES).insert(address, handle);
        address
    }
}

impl Drop for Alias {
    fn drop(&mut self) {
        lock(&ALIASES).remove(&self.0.as_ptr().addr());
    }
}
