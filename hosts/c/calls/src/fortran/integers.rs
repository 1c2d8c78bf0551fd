//! The values of attributes that Fortran has set.
//!
//! C stores an address, and Fortran an integer. Fortran reads an address as an integer, and C reads
//! an integer through a pointer. So what an object holds is always C's view: for a value from
//! Fortran, the address of a cell that the key owns.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::Mutex;

use super::Language;
use crate::process::lock;

/// The cells of one key, by address, each with the number of attributes that hold it.
#[derive(Default)]
pub struct Integers(Mutex<BTreeMap<usize, (Box<isize>, usize)>>);

impl Integers {
    /// What to store for a `value` from `language`. The attribute must then [`Self::retain`] it.
    pub fn encode(&self, language: Language, value: usize) -> usize {
        let cell = Box::new(match language {
            Language::C => return value,
            Language::Fortran => value as isize,
            Language::OldFortran => value as i32 as isize,
        });
        let address = ptr::from_ref(&*cell).expose_provenance();
        lock(&self.0).insert(address, (cell, 0));
        address
    }

    /// What `language` reads for a stored value.
    pub fn decode(&self, language: Language, stored: usize) -> usize {
        match lock(&self.0).get(&stored) {
            Some((cell, _)) if language != Language::C => **cell as usize,
            _ => stored,
        }
    }

    pub fn retain(&self, stored: usize) {
        if let Some((_, holders)) = lock(&self.0).get_mut(&stored) {
            *holders += 1;
        }
    }

    pub fn release(&self, stored: usize) {
        let mut cells = lock(&self.0);
        if let Some((_, holders)) = cells.get_mut(&stored) {
            *holders -= 1;
            if *holders == 0 {
                cells.remove(&stored);
            }
        }
    }
}
