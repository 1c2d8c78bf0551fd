//! Error handlers, classes and codes (MPI 5.0, sections 9.3 to 9.5).

use mica::ErrorClass;

use crate::arguments::{Address, Handle, HandlePtr, Int, IntPtr};
use crate::constants::{MPI_ERR_LASTCODE, MPI_MAX_ERROR_STRING};
use crate::error_codes::{self, ADDED, Added};
use crate::failure::{Failure, Result};
use crate::objects::errhandler::{self, Assigned, HasHandler};
use crate::objects::{Errhandler, Tag};
use crate::process::lock;

fn create_errhandler(serves: Tag, function: Address, handler: HandlePtr<Errhandler>) -> Result {
    handler.create(Errhandler::of_c(serves, function)?)
}

pub fn comm_create_errhandler(function: Address, handler: HandlePtr<Errhandler>) -> Result {
    create_errhandler(Tag::Comm, function, handler)
}

pub fn win_create_errhandler(function: Address, handler: HandlePtr<Errhandler>) -> Result {
    create_errhandler(Tag::Win, function, handler)
}

pub fn set_errhandler<T: HasHandler>(owner: Handle<T>, handler: Handle<Errhandler>) -> Result {
    owner.get()?.handler().replace(Assigned::new::<T>(handler)?);
    Ok(())
}

pub fn get_errhandler<T: HasHandler>(owner: Handle<T>, handler: HandlePtr<Errhandler>) -> Result {
    handler.check()?;
    handler.set(owner.get()?.handler().share())
}

pub fn call_errhandler<T: HasHandler>(owner: Handle<T>, code: Int) -> Result {
    owner.get()?;
    raise(owner.raw, code);
    Ok(())
}

pub(super) fn raise(owner: u32, code: Int) {
    let text = error_codes::text(code.int()).unwrap_or_default();
    let message = format!("the program raised an error: {text}");
    crate::raise::invoke(owner, code.int(), &message);
}

pub fn errhandler_free(handler: HandlePtr<Errhandler>) -> Result {
    let handle = handler.handle()?;
    handle.get()?;
    errhandler::release(handle.raw);
    handler.set_null()
}

fn unknown(code: Int) -> Failure {
    code.invalid(ErrorClass::Arg, "must be a known error code")
}

fn not_added(code: Int) -> Failure {
    code.invalid(ErrorClass::Arg, "must be one that the program added")
}

pub fn error_class(code: Int, class: IntPtr) -> Result {
    class.set(error_codes::class(code.int()).ok_or_else(|| unknown(code))?)
}

pub fn error_string(code: Int, string: Address, length: IntPtr) -> Result {
    let text = error_codes::text(code.int()).ok_or_else(|| unknown(code))?;
    string.return_text(&text, MPI_MAX_ERROR_STRING, length)
}

/// Adds a code of `class`, or without one a class.
fn add(class: Option<i32>, result: IntPtr) -> Result {
    let mut added = lock(&ADDED);
    let code = added
        .last_key_value()
        .map_or(MPI_ERR_LASTCODE.int(), |(last, _)| *last)
        + 1;
    result.set(code)?;
    added.insert(
        code,
        Added {
            class: class.unwrap_or(code),
            text: String::new(),
        },
    );
    Ok(())
}

pub fn add_error_class(class: IntPtr) -> Result {
    add(None, class)?;
    error_codes::last_used();
    Ok(())
}

pub fn add_error_code(class: Int, code: IntPtr) -> Result {
    if error_codes::class(class.int()) != Some(class.int()) {
        return Err(class.invalid(ErrorClass::Arg, "must be a known error class"));
    }
    add(Some(class.int()), code)
}

fn set_string(code: Int, text: String) -> Result {
    lock(&ADDED)
        .get_mut(&code.int())
        .ok_or_else(|| not_added(code))?
        .text = text;
    Ok(())
}

pub fn add_error_string(code: Int, string: Address) -> Result {
    set_string(code, string.text()?.into_owned())
}

pub fn remove_error_string(code: Int) -> Result {
    set_string(code, String::new())
}

fn remove(code: Int, is_class: bool) -> Result {
    let mut added = lock(&ADDED);
    let entry = added
        .get(&code.int())
        .filter(|entry| (entry.class == code.int()) == is_class);
    let has_text = !entry.ok_or_else(|| not_added(code))?.text.is_empty();
    // A class's codes were added after it, so their numbers are larger.
    let mut later = added.range(code.int()..).skip(1);
    if has_text || is_class && later.any(|(_, entry)| entry.class == code.int()) {
        return Err(code.invalid(
            ErrorClass::Arg,
            "its string and its codes must be removed first",
        ));
    }
    added.remove(&code.int());
    Ok(())
}

pub fn remove_error_class(class: Int) -> Result {
    remove(class, true)?;
    error_codes::last_used();
    Ok(())
}

pub fn remove_error_code(code: Int) -> Result {
    remove(code, false)
}
