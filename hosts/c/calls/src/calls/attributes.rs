//! Caching (MPI 5.0, section 7.7).

use crate::arguments::{Address, Handle, Int, IntPtr};
use crate::constants::MPI_KEYVAL_INVALID;
use crate::failure::Result;
use crate::fortran::{self, Language};
use crate::objects::{Comm, HasAttributes, Key, KeyCallbacks, Object, Tag, Type, Win};

fn create_keyval(
    serves: Tag,
    copy: Address,
    delete: Address,
    keyval: IntPtr,
    state: Address,
) -> Result {
    let callbacks = match Language::of_call() {
        Language::C => KeyCallbacks::of_c(copy, delete, state),
        language => fortran::key_callbacks(language, copy, delete, state)?,
    };
    keyval.set(MPI_KEYVAL_INVALID.get())?;
    keyval.set(Key::create(serves, callbacks)?)
}

pub fn comm_create_keyval(
    copy: Address,
    delete: Address,
    keyval: IntPtr,
    state: Address,
) -> Result {
    create_keyval(Tag::Comm, copy, delete, keyval, state)
}

pub fn type_create_keyval(
    copy: Address,
    delete: Address,
    keyval: IntPtr,
    state: Address,
) -> Result {
    create_keyval(Tag::Datatype, copy, delete, keyval, state)
}

pub fn win_create_keyval(copy: Address, delete: Address, keyval: IntPtr, state: Address) -> Result {
    create_keyval(Tag::Win, copy, delete, keyval, state)
}

fn free_keyval<T: Object>(keyval: IntPtr) -> Result {
    Key::free::<T>(keyval.at(0)?)?;
    keyval.set(MPI_KEYVAL_INVALID.get())
}

pub fn comm_free_keyval(keyval: IntPtr) -> Result {
    free_keyval::<Comm>(keyval)
}

pub fn type_free_keyval(keyval: IntPtr) -> Result {
    free_keyval::<Type>(keyval)
}

pub fn win_free_keyval(keyval: IntPtr) -> Result {
    free_keyval::<Win>(keyval)
}

pub fn set_attr<T: HasAttributes>(owner: Handle<T>, keyval: Int, value: Address) -> Result {
    let language = Language::of_call();
    let attributes = owner.get()?.attributes();
    let key = Key::of::<T>(keyval)?;
    let integers = &key.uses.callbacks.integers;
    let value = integers.encode(language, value.raw().expose_provenance());
    key.uses.add(value);
    let stored = attributes.set(owner.raw as usize, &key.keyval, value);
    Ok(stored.inspect_err(|_| key.uses.remove(value))?)
}

pub fn get_attr<T: HasAttributes>(
    owner: Handle<T>,
    keyval: Int,
    value: Address,
    flag: IntPtr,
) -> Result {
    let language = Language::of_call();
    let object = owner.get()?;
    let found = match fortran::predefined_attribute(object, keyval, language) {
        Some(found) => found,
        None => {
            let key = Key::of::<T>(keyval)?;
            let stored = object.attributes().get(&key.keyval);
            stored.map(|stored| key.uses.callbacks.integers.decode(language, stored))
        }
    };
    flag.set(found.is_some())?;
    found.map_or(Ok(()), |found| value.write(0, found))
}

pub fn delete_attr<T: HasAttributes>(owner: Handle<T>, keyval: Int) -> Result {
    let attributes = owner.get()?.attributes();
    // A clone, as deleting the last attribute of a freed key drops the key.
    let key = Key::of::<T>(keyval)?.keyval.clone();
    Ok(attributes.delete(owner.raw as usize, &key)?)
}

/// Deletes the attributes of an object that is about to be freed.
pub fn clear<T: HasAttributes>(owner: Handle<T>) -> Result {
    Ok(owner.get()?.attributes().clear(owner.raw as usize)?)
}

/// Gives `duplicate` a handle and the attributes of `original` that are to be copied.
pub fn adopt<T: HasAttributes>(original: Handle<T>, duplicate: T) -> Result<u32> {
    let attributes = original.get()?.attributes();
    let (handle, duplicate) = T::table().insert(duplicate)?;
    if let Err(error) = attributes.copy_to(original.raw as usize, duplicate.attributes()) {
        // The first failure is the one to report.
        duplicate.attributes().clear(handle as usize).ok();
        T::table().remove(handle);
        return Err(error.into());
    }
    Ok(handle)
}
