//! A read or write, from its arguments to its status (MPI 5.0, section 14.4).

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::task::{Context, Poll, ready};

use mica_api::raw::Buffer;
use mica_api::{Result, Status};
use mica_engine::Event;

use crate::plan::Plan;
use crate::state::Inner;
use crate::view::Span;
use crate::worker::Caller;
use crate::{Direction, File, collective, independent};

/// Where in the view an access starts. A file pointer moves past all that was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// After this many etypes.
    Offset(u64),
    /// At this process's file pointer.
    Individual,
    /// At the file pointer of all processes. A collective access goes in the order of their ranks.
    Shared,
}

/// The untyped form of every read and write.
#[derive(Clone, Copy, Debug)]
pub struct Access<'t> {
    /// Read or write.
    pub direction: Direction,
    /// Where it starts.
    pub position: Position,
    /// Whether all processes of the file take part.
    pub is_collective: bool,
    /// The memory.
    pub buffer: Buffer<'t>,
}

/// A plan that a worker has, and gives back with the bytes that moved.
struct Job {
    receiver: Receiver<(Plan, Result<usize>)>,
    has_ended: Arc<Event>,
    uses_memory: bool,
}

impl Job {
    /// Gives the outcome, once the worker has ended. A read's conversion happens here, since it may
    /// run the program's callbacks.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Status>> {
        let (plan, moved) = ready!(
            self.has_ended
                .poll(context, || self.receiver.try_recv().ok())
        );
        self.uses_memory = false;
        Poll::Ready(moved.and_then(|bytes| plan.finish(bytes)))
    }
}

/// Waits for the worker. The engine drops its tasks when it closes, and their requests then give
/// their buffers back.
impl Drop for Job {
    fn drop(&mut self) {
        if self.uses_memory {
            self.receiver.recv().ok();
        }
    }
}

impl File {
    /// Carries out an access. Its status has the bytes that moved: fewer than were asked for if a
    /// read meets the end of the file.
    ///
    /// # Safety
    /// The buffer is valid for the direction.
    pub unsafe fn run(&self, access: Access<'_>) -> Result<Status> {
        // SAFETY: the plan is dropped before this call returns.
        let (plan, checked) = unsafe { self.plan(access) };
        if access.is_collective {
            self.collective_worker.finish();
        }
        let moved = plan.perform(&self.inner, Caller::program(&self.inner.comm));
        plan.finish(checked.and(moved)?)
    }

    /// Starts an access, which goes on by itself. The future, which is to run as a task of the
    /// engine, gives its outcome. Only a collective access at the shared file pointer waits here
    /// for other processes.
    ///
    /// # Safety
    /// The buffer is valid for the direction until the future has ended or is dropped.
    pub unsafe fn start(
        &self,
        access: Access<'_>,
    ) -> Result<impl Future<Output = Result<Status>> + Send + use<>> {
        // SAFETY: the future's `Job` waits for the plan's memory to be free, even when it is dropped.
        let (plan, checked) = unsafe { self.plan(access) };
        let worker = match access.is_collective {
            true => &self.collective_worker,
            false => &self.independent_worker,
        };
        let (inner, (sender, receiver)) = (self.inner.clone(), mpsc::sync_channel(1));
        let has_ended = Arc::<Event>::default();
        let mut job = Job {
            receiver,
            has_ended: has_ended.clone(),
            uses_memory: plan.span.bytes() > 0,
        };
        worker.submit(move || {
            let moved = plan.perform(&inner, Caller::worker(&inner.comm));
            sender.send((plan, moved)).ok();
            has_ended.notify();
        })?;
        checked?;
        Ok(poll_fn(move |context| job.poll(context)))
    }

    /// Checks an access, and finds its place. An access that fails its checks is planned as an
    /// empty one, so that this process still takes part in a collective call.
    ///
    /// # Safety
    /// The buffer is valid for the direction until the plan is dropped.
    unsafe fn plan(&self, access: Access<'_>) -> (Plan, Result<()>) {
        let state = self.state();
        let mut plan = Plan {
            direction: access.direction,
            view: state.view.clone(),
            span: Span::default(),
            hints: state.hints,
            is_atomic: state.is_atomic,
            is_collective: access.is_collective,
            memory: access.buffer.into(),
            conversion: None,
            failures: mica_datatype::accelerator::Failures::so_far(),
        };
        drop(state);
        let allowed = self
            .mode()
            .require(access.direction)
            .and(match access.position {
                Position::Shared => Ok(()),
                _ => self.mode().require_random(),
            });
        let checked = allowed.and_then(|()| plan.convert());
        let bytes = checked.as_ref().map_or(0, |()| plan.memory.buffer().size());
        let start = match access.position {
            Position::Offset(etypes) => plan.view.position_after(etypes),
            Position::Individual => {
                let pointer = &mut self.state().pointer;
                Ok(std::mem::replace(
                    pointer,
                    pointer.saturating_add(bytes as u64),
                ))
            }
            Position::Shared if access.is_collective => self.advance_in_order(bytes as u64),
            Position::Shared => self.advance_shared(bytes as u64),
        };
        let span = checked
            .and(start)
            .and_then(|start| plan.view.span(start, bytes));
        let checked = span.map(|span| plan.span = span);
        (plan, checked)
    }
}

impl Plan {
    /// Moves the data, and gives the bytes that moved, as the file counts them.
    fn perform(&self, file: &Inner, caller: Caller<'_>) -> Result<usize> {
        if self.is_collective
            && let Some(moved) = collective::take_part(self, file, caller)?
        {
            return Ok(moved);
        }
        if self.span.bytes() == 0 {
            return Ok(0);
        }
        let lock = || file.server.lock(caller, self.direction, &self.span.offsets);
        let _lock = self.is_atomic.then(lock).transpose()?;
        independent::perform(self, &file.descriptor)
    }
}
