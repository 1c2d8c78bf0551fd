//! Attributes between the languages (MPI 5.0, section 19.3.7).

use std::ptr;
use std::sync::Arc;

use super::{Integers, Language};
use crate::Abi;
use crate::arguments::{Address, Int};
use crate::constants::{MPI_WIN_BASE, MPI_WIN_SIZE};
use crate::error_codes::call_back;
use crate::failure::Result;
use crate::objects::{Callback, HasAttributes, KeyCallbacks};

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
