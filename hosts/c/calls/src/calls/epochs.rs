//! Opening and closing epochs of access to a window (MPI 5.0, section 12.5).

use mica::window::{Assertions, LockKind};
use mica::{ErrorClass, Group, Rank};

use crate::arguments::{Handle, Int, IntPtr};
use crate::constants::*;
use crate::failure::Result;
use crate::objects::Win;

#[inline(always)]
fn read(assertions: Int) -> Result<Assertions> {
    let modes = [
        MPI_MODE_NOCHECK,
        MPI_MODE_NOSTORE,
        MPI_MODE_NOPUT,
        MPI_MODE_NOPRECEDE,
        MPI_MODE_NOSUCCEED,
    ];
    if modes
        .iter()
        .fold(assertions.value, |rest, mode| rest & !mode.get())
        != 0
    {
        return Err(assertions.invalid(
            ErrorClass::Assert,
            "must be 0 or made of MPI_MODE_NO* flags",
        ));
    }
    Ok(Assertions {
        no_check: assertions.value & MPI_MODE_NOCHECK.get() != 0,
        no_succeed: assertions.value & MPI_MODE_NOSUCCEED.get() != 0,
    })
}

/// A rank of the window's group, or `MPI_PROC_NULL`.
#[inline(always)]
pub fn target_rank(rank: Int, win: Handle<Win>) -> Result<Rank> {
    rank.peer(win.window()?.osc().ranks())
}

#[inline(always)]
pub fn win_fence(assertions: Int, win: Handle<Win>) -> Result {
    Ok(win.window()?.fence(read(assertions)?)?)
}

pub fn win_post(group: Handle<Group>, assertions: Int, win: Handle<Win>) -> Result {
    Ok(win.window()?.post(group.get()?, read(assertions)?)?)
}

pub fn win_start(group: Handle<Group>, assertions: Int, win: Handle<Win>) -> Result {
    Ok(win.window()?.start(group.get()?, read(assertions)?)?)
}

pub fn win_complete(win: Handle<Win>) -> Result {
    Ok(win.window()?.complete()?)
}

pub fn win_wait(win: Handle<Win>) -> Result {
    Ok(win.window()?.wait()?)
}

pub fn win_test(win: Handle<Win>, flag: IntPtr) -> Result {
    flag.set(win.window()?.test()?)
}

#[inline(always)]
pub fn win_lock(kind: Int, rank: Int, assertions: Int, win: Handle<Win>) -> Result {
    let window = win.window()?;
    let kinds = [
        (MPI_LOCK_SHARED, LockKind::Shared),
        (MPI_LOCK_EXCLUSIVE, LockKind::Exclusive),
    ];
    let kind = kind.choice(
        &kinds,
        ErrorClass::Locktype,
        "must be MPI_LOCK_SHARED or MPI_LOCK_EXCLUSIVE",
    )?;
    Ok(window.lock(kind, target_rank(rank, win)?, read(assertions)?)?)
}

#[inline(always)]
pub fn win_unlock(rank: Int, win: Handle<Win>) -> Result {
    Ok(win.window()?.unlock(target_rank(rank, win)?)?)
}

pub fn win_lock_all(assertions: Int, win: Handle<Win>) -> Result {
    Ok(win.window()?.lock_all(read(assertions)?)?)
}

pub fn win_unlock_all(win: Handle<Win>) -> Result {
    Ok(win.window()?.unlock_all()?)
}

#[inline(always)]
pub fn try_win_flush(rank: Int, win: Handle<Win>) -> Option<()> {
    win.find()?
        .osc()
        .try_flush(rank.value as usize, true)
        .then_some(())
}

pub fn win_flush(rank: Int, win: Handle<Win>) -> Result {
    Ok(win.window()?.flush(target_rank(rank, win)?)?)
}

pub fn win_flush_all(win: Handle<Win>) -> Result {
    Ok(win.window()?.flush_all()?)
}

#[inline(always)]
pub fn try_win_flush_local(rank: Int, win: Handle<Win>) -> Option<()> {
    win.find()?
        .osc()
        .try_flush(rank.value as usize, false)
        .then_some(())
}

pub fn win_flush_local(rank: Int, win: Handle<Win>) -> Result {
    Ok(win.window()?.flush_local(target_rank(rank, win)?)?)
}

pub fn win_flush_local_all(win: Handle<Win>) -> Result {
    Ok(win.window()?.flush_local_all()?)
}

pub fn win_sync(win: Handle<Win>) -> Result {
    Ok(win.window()?.sync()?)
}
