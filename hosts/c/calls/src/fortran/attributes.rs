//! Attributes between the languages (MPI 5.0, section 19.3.7).
//!
//! C stores an address, and Fortran an integer. Fortran reads an address as an integer, and C reads
//! an integer through a pointer. So what an object holds is always C's view: for a value from
//! Fortran, the address of a cell that the key owns.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::{Arc, Mutex};

use super::Language;
use crate::Abi;
use crate::arguments::{Address, Int};
use crate::constants::{MPI_WIN_BASE, MPI_WIN_SIZE};
use crate::error_codes::call_back;
use crate::failure::Result;
use crate::objects::{Callback, HasAttributes, KeyCallbacks};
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

/// `Some` if `key` is predefined for `object`: the value as `language` reads it, if it has one.
pub fn predefined_attribute(
    object: &impl HasAttributes,
    mut key: Int,
    mut language: Language,
) -> Option<Option<usize>> {
    let mut found = object.predefined_attribute(key);
    // MPICH's keys are one higher in Fortran, and give the value itself in either language.
    if found.is_none() && Abi::current() == Abi::Mpich {
        (key.value, language) = (key.value - 1, Language::Fortran);
        found = object.predefined_attribute(key);
    }
    if language == Language::C || key.is(MPI_WIN_BASE) {
        return found;
    }
    // SAFETY: C's view of the others is the address of a number of this type, within `object`.
    Some(found?.map(|address| unsafe {
        if key.is(MPI_WIN_SIZE) {
            *ptr::with_exposed_provenance::<usize>(address)
        } else {
            *ptr::with_exposed_provenance::<i32>(address) as usize
        }
    }))
}

/// The callbacks of a key that Fortran made. One that expects default `INTEGER`s finds each at the
/// start of the wider number.
pub fn key_callbacks(
    language: Language,
    copy: Address,
    delete: Address,
    state: Address,
) -> Result<KeyCallbacks> {
    type Word<'a> = &'a mut usize;
    type Copier = unsafe extern "C-unwind" fn(Word, &mut i32, Word, Word, Word, &mut i32, &mut i32);
    type Deleter = unsafe extern "C-unwind" fn(Word, &mut i32, Word, Word, &mut i32);
    // SAFETY: the types that the standard gives them.
    let (copier, deleter): (Copier, Deleter) = unsafe { (copy.function()?, delete.function()?) };
    let state = state.raw().expose_provenance();
    let integers = Arc::new(Integers::default());

    let cells = integers.clone();
    let on_copy = move |owner, mut key, stored| {
        let value = cells.decode(language, stored);
        let (mut copied, mut flag) = (value, 0);
        call_back("attribute's copy", || {
            let [owner, state, value] = &mut [language.handle(owner), state, value];
            let mut code = 0;
            // SAFETY: the program gave this procedure for this purpose.
            unsafe {
                copier(
                    owner,
                    &mut key,
                    state,
                    value,
                    &mut copied,
                    &mut flag,
                    &mut code,
                )
            };
            code
        })?;
        // A value that is copied as it is stays of its language.
        Ok((flag != 0).then(|| match copied == value {
            true => stored,
            false => cells.encode(language, copied),
        }))
    };
    let cells = integers.clone();
    let on_delete = move |owner, mut key, stored| {
        call_back("attribute's delete", || {
            let value = cells.decode(language, stored);
            let [owner, value, state] = &mut [language.handle(owner), value, state];
            let mut code = 0;
            // SAFETY: the program gave this procedure for this purpose.
            unsafe { deleter(owner, &mut key, value, state, &mut code) };
            code
        })
    };
    Ok(KeyCallbacks {
        copy: Callback::new(copy, Arc::new(on_copy)),
        delete: Callback::new(delete, Arc::new(on_delete)),
        state,
        integers,
    })
}
