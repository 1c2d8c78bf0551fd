//! Reading and writing files (MPI 5.0, section 14.4).

use mica::file::Direction::{self, Read, Write};
use mica::file::{Access, Position};
use mica::{ErrorClass, raw};

use super::Items;
use super::files::unsigned;
use crate::arguments::{Address, Handle, HandlePtr, Int, StatusPtr};
use crate::failure::{Failure, Result};
use crate::objects::{File, Request, Split};
use crate::process::{self, lock};

/// Whether all processes of the file make a call.
const ALONE: bool = false;
const ALL: bool = true;

/// How a call reports the end of its access.
enum Completion {
    Blocking(StatusPtr),
    Nonblocking(HandlePtr<Request>),
    Split,
}

/// Defines the functions that differ only in these respects.
macro_rules! accesses {
    ($(
        $read:ident $write:ident($($offset:ident)?) = $position:expr, $who:ident,
            $completion:ident $(($last:ident: $type:ty))?;
    )*) => {$(
        pub fn $read(fh: Handle<File>, $($offset: Int,)? items: Items, $($last: $type)?) -> Result {
            access(fh, Read, $position, $who, items, Completion::$completion $(($last))?)
        }

        pub fn $write(fh: Handle<File>, $($offset: Int,)? items: Items, $($last: $type)?) -> Result {
            access(fh, Write, $position, $who, items, Completion::$completion $(($last))?)
        }
    )*};
}

const INDIVIDUAL: Result<Position> = Ok(Position::Individual);
const SHARED: Result<Position> = Ok(Position::Shared);

fn at(offset: Int) -> Result<Position> {
    unsigned(offset).map(Position::Offset)
}

accesses! {
    file_read_at file_write_at(offset) = at(offset), ALONE, Blocking(status: StatusPtr);
    file_read_at_all file_write_at_all(offset) = at(offset), ALL, Blocking(status: StatusPtr);
    file_iread_at file_iwrite_at(offset) = at(offset), ALONE, Nonblocking(request: HandlePtr<Request>);
    file_iread_at_all file_iwrite_at_all(offset) = at(offset), ALL, Nonblocking(request: HandlePtr<Request>);
    file_read_at_all_begin file_write_at_all_begin(offset) = at(offset), ALL, Split;
    file_read file_write() = INDIVIDUAL, ALONE, Blocking(status: StatusPtr);
    file_read_all file_write_all() = INDIVIDUAL, ALL, Blocking(status: StatusPtr);
    file_iread file_iwrite() = INDIVIDUAL, ALONE, Nonblocking(request: HandlePtr<Request>);
    file_iread_all file_iwrite_all() = INDIVIDUAL, ALL, Nonblocking(request: HandlePtr<Request>);
    file_read_all_begin file_write_all_begin() = INDIVIDUAL, ALL, Split;
    file_read_shared file_write_shared() = SHARED, ALONE, Blocking(status: StatusPtr);
    file_read_ordered file_write_ordered() = SHARED, ALL, Blocking(status: StatusPtr);
    file_iread_shared file_iwrite_shared() = SHARED, ALONE, Nonblocking(request: HandlePtr<Request>);
    file_read_ordered_begin file_write_ordered_begin() = SHARED, ALL, Split;
}

fn access(
    fh: Handle<File>,
    direction: Direction,
    position: Result<Position>,
    is_collective: bool,
    items: Items,
    completion: Completion,
) -> Result {
    let file = fh.file()?;
    // With arguments that are at fault, the process takes part with nothing, so that none waits for it.
    let mut access = Access {
        direction,
        position: Position::Offset(0),
        is_collective,
        buffer: raw::Buffer::bytes(std::ptr::null(), 0),
    };
    let checked = position.and_then(|position| {
        access.position = position;
        match completion {
            Completion::Nonblocking(request) => request.set_null()?,
            Completion::Split if lock(&fh.get()?.split).is_some() => {
                let problem = "has a split collective access that has not ended";
                return Err(Failure::argument(ErrorClass::Io, fh.name, problem));
            }
            _ => {}
        }
        items.buffer().map(|buffer| access.buffer = buffer)
    });
    // SAFETY: MPI requires that the buffer stays valid until the access completes.
    let (run, start) = unsafe { (|| file.run(access), || file.start(access)) };
    match (completion, checked) {
        (Completion::Blocking(status), Ok(())) => status.report(run()),
        (Completion::Blocking(_), failure) => failure.inspect_err(|_| drop(run())),
        (_, Err(failure)) => {
            drop(start());
            Err(failure)
        }
        (Completion::Nonblocking(request), Ok(())) => {
            let engine = process::engine()?;
            request.start(fh.raw, |request| {
                // SAFETY: see `HandlePtr::start`.
                start().map(|task| unsafe { request.start_task(engine, task) })
            })
        }
        (Completion::Split, Ok(())) => {
            let outcome = Box::pin(start()?);
            *lock(&fh.get()?.split) = Some(Split { direction, outcome });
            Ok(())
        }
    }
}

pub fn read_end(fh: Handle<File>, _buf: Address, status: StatusPtr) -> Result {
    end(fh, Read, status)
}

pub fn write_end(fh: Handle<File>, _buf: Address, status: StatusPtr) -> Result {
    end(fh, Write, status)
}

fn end(fh: Handle<File>, direction: Direction, status: StatusPtr) -> Result {
    fh.file()?;
    let Some(split) = lock(&fh.get()?.split).take_if(|it| it.direction == direction) else {
        let problem = "has no split collective access of this kind that has begun";
        return Err(Failure::argument(ErrorClass::Io, fh.name, problem));
    };
    status.report(process::engine()?.block_on(split.outcome))
}
