//! The safe forms of reading and writing.

use mica_api::{Buffer, BufferMut, Request, Result, Scope, Status};

use crate::{Access, Direction, File, Position};

/// Defines the blocking and the nonblocking method that read, and the two that write.
macro_rules! accesses {
    ($(
        #[doc = $place:literal]
        $read:ident $start_read:ident $write:ident $start_write:ident($($offset:ident)?)
            = $position:expr, $is_collective:literal;
    )*) => {
        impl File {$(
            accesses!(@one concat!("Fills `buffer` from the view, ", $place, " The status has the bytes \
                that were read, which are fewer at the end of the file."),
                $read, $start_read, Read, BufferMut, as_raw_mut, [mut], [$($offset)?], $position, $is_collective);
            accesses!(@one concat!("Writes `buffer` to the view, ", $place),
                $write, $start_write, Write, Buffer, as_raw, [], [$($offset)?], $position, $is_collective);
        )*}
    };
    (@one $doc:expr, $blocking:ident, $immediate:ident, $direction:ident, $bound:ident, $raw:ident,
        [$($mut:tt)?], [$($offset:ident)?], $position:expr, $is_collective:literal) => {
        #[doc = $doc]
        pub fn $blocking(&self, $($offset: u64,)? buffer: &$($mut)? (impl $bound + ?Sized)) -> Result<Status> {
            let access = accesses!(@access $direction, $position, $is_collective, buffer.$raw());
            // SAFETY: the buffer is borrowed for this call.
            unsafe { self.run(access) }
        }

        #[doc = concat!("Starts a [`", stringify!($blocking), "`](Self::", stringify!($blocking), ").")]
        pub fn $immediate<'scope>(
            &self,
            scope: &'scope Scope<'scope, '_>,
            $($offset: u64,)?
            buffer: &'scope $($mut)? (impl $bound + ?Sized),
        ) -> Result<Request<'scope>> {
            // SAFETY: the buffer is borrowed for the scope.
            unsafe { self.start_in(scope, accesses!(@access $direction, $position, $is_collective, buffer.$raw())) }
        }
    };
    (@access $direction:ident, $position:expr, $is_collective:literal, $buffer:expr) => {
        Access {
            direction: Direction::$direction,
            position: $position,
            is_collective: $is_collective,
            buffer: $buffer,
        }
    };
}

accesses! {
    ///after `offset` etypes.
    read_at immediate_read_at write_at immediate_write_at(offset) = Position::Offset(offset), false;
    ///after `offset` etypes. Collective.
    read_at_all immediate_read_at_all write_at_all immediate_write_at_all(offset) = Position::Offset(offset), true;
    ///at the individual file pointer.
    read immediate_read write immediate_write() = Position::Individual, false;
    ///at the individual file pointer. Collective.
    read_all immediate_read_all write_all immediate_write_all() = Position::Individual, true;
    ///at the shared file pointer.
    read_shared immediate_read_shared write_shared immediate_write_shared() = Position::Shared, false;
    ///at the shared file pointer, in the order of the ranks. Collective.
    read_ordered immediate_read_ordered write_ordered immediate_write_ordered() = Position::Shared, true;
}

impl File {
    /// # Safety
    /// The buffer is valid for the direction until the scope has ended.
    unsafe fn start_in<'scope>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        access: Access<'_>,
    ) -> Result<Request<'scope>> {
        let comm = &self.inner.comm;
        // The access starts only once the scope has a place for it, as nothing could stop it.
        scope.start(comm, |request| {
            // SAFETY: the scope waits for the request, and keeps the promise for it.
            unsafe { request.start_task(comm.engine(), self.start(access)?) };
            Ok(())
        })
    }
}
