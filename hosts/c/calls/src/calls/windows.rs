//! Making, describing and freeing windows (MPI 5.0, section 12.2).

use mica::{Communicator, ErrorClass, Group, Window};

use super::attributes;
use super::epochs::target_rank;
use super::groups::return_group;
use crate::arguments::{Address, Handle, HandlePtr, Int, IntPtr};
use crate::constants::MPI_MAX_OBJECT_NAME;
use crate::failure::{Failure, Result};
use crate::objects::{Comm, Info, Win};
use crate::process::lock;

/// A window's size and displacement unit.
fn shape(size: Int, unit: Int) -> Result<(usize, usize)> {
    if unit.value <= 0 {
        return Err(unit.invalid(ErrorClass::Disp, "must be positive"));
    }
    Ok((size.natural(ErrorClass::Size)?, unit.value as usize))
}

pub fn win_create(
    base: Address,
    size: Int,
    unit: Int,
    info: Handle<Info>,
    comm: Handle<Comm>,
    win: HandlePtr<Win>,
) -> Result {
    let (comm, (size, unit), hints) = (comm.communicator()?, shape(size, unit)?, info.hints()?);
    if size > 0 {
        base.required::<u8>()?;
    }
    win.set_null()?;
    // SAFETY: MPI requires that the memory stays valid until the window is freed.
    win.create(Win::new(
        unsafe { Window::create(comm, base.raw(), size, unit) }?,
        hints,
    ))
}

fn allocate(
    make: fn(&Communicator, usize, usize, &mica::Info) -> mica::Result<Window>,
    (size, unit): (usize, usize),
    info: Handle<Info>,
    comm: Handle<Comm>,
    baseptr: Address,
    win: HandlePtr<Win>,
) -> Result {
    let (comm, hints) = (comm.communicator()?, info.hints()?);
    baseptr.required::<u8>()?;
    win.set_null()?;
    let window = make(comm, size, unit, &hints)?;
    baseptr.write(0, window.base())?;
    win.create(Win::new(window, hints))
}

pub fn win_allocate(
    size: Int,
    unit: Int,
    info: Handle<Info>,
    comm: Handle<Comm>,
    baseptr: Address,
    win: HandlePtr<Win>,
) -> Result {
    let shape = shape(size, unit)?;
    allocate(Window::allocate_with_info, shape, info, comm, baseptr, win)
}

pub fn win_allocate_shared(
    size: Int,
    unit: Int,
    info: Handle<Info>,
    comm: Handle<Comm>,
    baseptr: Address,
    win: HandlePtr<Win>,
) -> Result {
    let shape = shape(size, unit)?;
    allocate(
        Window::allocate_shared_with_info,
        shape,
        info,
        comm,
        baseptr,
        win,
    )
}

pub fn win_create_dynamic(info: Handle<Info>, comm: Handle<Comm>, win: HandlePtr<Win>) -> Result {
    let (comm, hints) = (comm.communicator()?, info.hints()?);
    win.set_null()?;
    win.create(Win::new(Window::dynamic(comm)?, hints))
}

pub fn win_shared_query(
    win: Handle<Win>,
    rank: Int,
    size: IntPtr,
    unit: IntPtr,
    baseptr: Address,
) -> Result {
    let window = win.window()?;
    let rank = Some(target_rank(rank, win)?).filter(|rank| *rank != mica::PROC_NULL);
    let segment = window.shared_query(rank)?;
    size.set(segment.size as i64)?;
    unit.set(segment.unit as i64)?;
    baseptr.write(0, segment.base)
}

pub fn win_attach(win: Handle<Win>, base: Address, size: Int) -> Result {
    // SAFETY: MPI requires that the memory stays valid until it is detached.
    Ok(unsafe {
        win.window()?
            .attach(base.raw(), size.natural(ErrorClass::Size)?)
    }?)
}

pub fn win_detach(win: Handle<Win>, base: Address) -> Result {
    Ok(win.window()?.detach(base.raw())?)
}

pub fn win_free(win: HandlePtr<Win>) -> Result {
    let handle = win.handle()?;
    let release = || {
        attributes::clear(handle)?;
        Ok(handle.window()?.free()?)
    };
    release().map_err(|failure: Failure| failure.owned_by(handle.raw))?;
    win.free()
}

pub fn win_get_group(win: Handle<Win>, group: HandlePtr<Group>) -> Result {
    return_group(win.window()?.group().clone(), group)
}

pub fn win_set_name(win: Handle<Win>, name: Address) -> Result {
    *lock(&win.get()?.name) = name.text()?.into_owned();
    Ok(())
}

pub fn win_get_name(win: Handle<Win>, name: Address, length: IntPtr) -> Result {
    let text = if win.is_null() {
        "MPI_WIN_NULL".to_owned()
    } else {
        lock(&win.get()?.name).clone()
    };
    name.return_text(&text, MPI_MAX_OBJECT_NAME, length)
}

pub fn win_set_info(win: Handle<Win>, info: Handle<Info>) -> Result {
    win.window()?.set_info(&info.hints()?);
    Ok(())
}

pub fn win_get_info(win: Handle<Win>, info: HandlePtr<Info>) -> Result {
    info.create(Info::new(win.window()?.info()))
}
