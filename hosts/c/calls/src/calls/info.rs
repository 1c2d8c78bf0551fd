//! Info objects (MPI 5.0, chapter 10).

use mica::ErrorClass;

use crate::Abi;
use crate::arguments::{Address, Handle, HandlePtr, Int, IntPtr};
use crate::constants::MPI_MAX_INFO_KEY;
use crate::failure::{Failure, Result};
use crate::objects::Info;
use crate::process::lock;

pub fn info_create(info: HandlePtr<Info>) -> Result {
    info.create(Info::new(mica::Info::new()))
}

pub fn info_create_env(_argc: Int, _argv: Address, info: HandlePtr<Info>) -> Result {
    // Without the job's size, so that it is the same before and after `MPI_Init`.
    info.create(Info::environment(None))
}

pub fn info_dup(info: Handle<Info>, new: HandlePtr<Info>) -> Result {
    let hints = lock(&info.get()?.0).clone();
    new.create(Info::new(hints))
}

pub fn info_free(info: HandlePtr<Info>) -> Result {
    info.free()
}

fn read(text: Address, class: ErrorClass) -> Result<String> {
    let text = text
        .text()
        .map_err(|_| Failure::argument(class, text.name, "is a null pointer"))?;
    Ok(text.into_owned())
}

pub fn info_set(info: Handle<Info>, key: Address, value: Address) -> Result {
    let mut hints = lock(&info.get()?.0);
    Ok(hints.set(
        &read(key, ErrorClass::InfoKey)?,
        &read(value, ErrorClass::InfoValue)?,
    )?)
}

pub fn info_delete(info: Handle<Info>, key: Address) -> Result {
    Ok(lock(&info.get()?.0).delete(&read(key, ErrorClass::InfoKey)?)?)
}

/// The value of `key`; sets `flag` to whether there is one.
fn look_up(info: Handle<Info>, key: Address, flag: IntPtr) -> Result<Option<String>> {
    let hints = lock(&info.get()?.0);
    let key = read(key, ErrorClass::InfoKey)?;
    mica::Info::check_key(&key)?;
    let value = hints.get(&key).map(str::to_owned);
    flag.set(value.is_some())?;
    Ok(value)
}

pub fn info_get(
    info: Handle<Info>,
    key: Address,
    length: Int,
    value: Address,
    flag: IntPtr,
) -> Result {
    let capacity = length.length()? + 1;
    if let Some(found) = look_up(info, key, flag)? {
        value.set_text(&found, capacity)?;
    }
    Ok(())
}

pub fn info_get_valuelen(info: Handle<Info>, key: Address, length: IntPtr, flag: IntPtr) -> Result {
    look_up(info, key, flag)?.map_or(Ok(()), |found| length.set(found.len() as i64))
}

pub fn info_get_string(
    info: Handle<Info>,
    key: Address,
    buflen: IntPtr,
    value: Address,
    flag: IntPtr,
) -> Result {
    let capacity = buflen.at(0)?.length()?;
    let Some(found) = look_up(info, key, flag)? else {
        return Ok(());
    };
    if capacity > 0 {
        value.set_text(&found, capacity)?;
    }
    buflen.set(found.len() as i64 + 1)
}

pub fn info_get_nkeys(info: Handle<Info>, nkeys: IntPtr) -> Result {
    nkeys.set(lock(&info.get()?.0).len() as i64)
}

pub fn info_get_nthkey(info: Handle<Info>, n: Int, key: Address) -> Result {
    let hints = lock(&info.get()?.0);
    let Some((found, _)) = hints.iter().nth(n.length()?) else {
        return Err(n.invalid(ErrorClass::Arg, &format!("there are {} keys", hints.len())));
    };
    // Only MPICH's limit leaves out the terminator.
    let capacity = MPI_MAX_INFO_KEY.get() as usize + Abi::pick(0, 1, 0);
    key.set_text(found, capacity).map(drop)
}
