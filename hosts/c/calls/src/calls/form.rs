//! The three forms of a collective call.

use mica::collective::Collective;
use mica::raw::Persistent;

use crate::arguments::{Handle, HandlePtr};
use crate::failure::Result;
use crate::fortran::Copies;
use crate::objects::{Comm, Info, Request, Task};

/// How a collective was called, with the arguments that only that form has.
#[derive(Clone, Copy)]
pub enum Form {
    Blocking,
    Nonblocking(HandlePtr<Request>),
    Persistent(Handle<Info>, HandlePtr<Request>),
}

impl Form {
    /// Runs, starts or prepares `collective`.
    #[inline(always)]
    pub fn run(self, comm: Handle<Comm>, collective: impl Collective) -> Result {
        match self {
            // SAFETY: MPI requires valid buffers, and this call ends before it returns.
            Self::Blocking => Ok(unsafe { comm.communicator()?.run(&collective) }?),
            _ => self.defer(comm, collective),
        }
    }

    /// Starts a nonblocking collective, or prepares a persistent one. Kept apart, so that a
    /// blocking call does not pay for the room that a task takes.
    #[inline(never)]
    fn defer(self, comm: Handle<Comm>, collective: impl Collective) -> Result {
        let (copies, drive) = (Copies::of_call(), collective.drive());
        let (owner, comm) = (comm.raw, comm.communicator()?);
        match self {
            Self::Blocking => unreachable!("`run` has dealt with it"),
            Self::Nonblocking(request) => {
                request.check()?;
                // SAFETY: MPI requires that the buffers stay valid until the request completes.
                let task = unsafe { comm.start(collective) }?;
                match copies {
                    None => request.start_driven_task(owner, drive, task),
                    Some(copies) => request.start_driven_task(
                        owner,
                        drive,
                        copies.after(Box::pin(task) as Task),
                    ),
                }
            }
            Self::Persistent(info, request) => {
                info.hints()?;
                request.check()?;
                let plan = comm.prepare(collective)?;
                // SAFETY: MPI requires valid buffers from each `MPI_Start` to its completion.
                let start = move || unsafe { plan.start() };
                let persistent = match copies {
                    None => Persistent::driven_task(comm.engine(), drive, start),
                    Some(copies) => Persistent::driven_task(comm.engine(), drive, move || {
                        copies.fill();
                        copies.clone().after(Box::pin(start()) as Task)
                    }),
                };
                request.prepare(owner, persistent)
            }
        }
    }
}
