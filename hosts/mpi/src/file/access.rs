//! A read or write, from its arguments to its status (MPI 5.0, section 14.4).

use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::task::{Context, Poll, ready};

use mica_engine::Event;

use super::hints::Hints;
use super::view::{Mapping, Span};
use super::worker::Caller;
use super::{File, Inner, collective, independent};
use crate::raw::{Buffer, Region};
use crate::{Result, Status};

/// Which way the data moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the file to memory.
    Read,
    /// From memory to the file.
    Write,
}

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

/// An access that has been checked and has its place.
///
/// Only [`File::plan`] makes one, whose caller vouches for the memory until the plan is dropped.
pub(super) struct Plan {
    pub direction: Direction,
    pub view: Arc<Mapping>,
    pub span: Span,
    pub hints: Hints,
    pub is_atomic: bool,
    is_collective: bool,
    /// Has the span's bytes as the file stores them.
    memory: Region,
    /// If the representation differs: what `memory` points to, and the program's buffer.
    conversion: Option<(Vec<u8>, Region)>,
}

/// A plan that a worker has, and gives back with the bytes that moved.
struct Job {
    receiver: Receiver<(Plan, Result<usize>)>,
    has_ended: Arc<Event>,
    uses_memory: bool,
}

impl Job {
    /// A read's conversion happens here, since it may run the program's callbacks.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Status>> {
        let (plan, moved) = ready!(
            self.has_ended
                .poll(context, || self.receiver.try_recv().ok())
        );
        self.uses_memory = false;
        Poll::Ready(moved.and_then(|bytes| plan.finish(bytes)))
    }
}

/// The engine drops its tasks when it closes, and their requests then give their buffers back.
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
        // SAFETY: passed on from the caller.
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
        // SAFETY: passed on from the caller.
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

    /// An access that fails its checks is planned as an empty one, so that this process still takes
    /// part in a collective call.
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
    /// Puts a buffer in the file's representation in the place of the program's, if they differ.
    fn convert(&mut self) -> Result<()> {
        if let Some(converter) = &self.view.converter {
            let mut stored = converter.room_for(self.memory.buffer())?;
            if self.direction == Direction::Write {
                // SAFETY: a plan's memory is valid.
                unsafe { converter.store(self.memory.buffer(), &mut stored) }?;
            }
            let memory = Buffer::bytes(stored.as_mut_ptr(), stored.len()).into();
            self.conversion = Some((stored, std::mem::replace(&mut self.memory, memory)));
        }
        self.view.check_length(self.memory.buffer().size())
    }

    /// Gives the bytes that moved, as the file counts them.
    fn perform(&self, file: &Inner, caller: Caller<'_>) -> Result<usize> {
        if self.is_collective
            && let Some(moved) = collective::offer(self, file, caller)?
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

    fn finish(self, moved: usize) -> Result<Status> {
        let bytes = match (self.conversion, &self.view.converter, self.direction) {
            (Some((_, buffer)), _, Direction::Write) => buffer.buffer().size(),
            // SAFETY: a plan's memory is valid.
            (Some((mut stored, buffer)), Some(converter), Direction::Read) => unsafe {
                converter.load(buffer.buffer(), &mut stored[..moved])?
            },
            _ => moved,
        };
        Ok(Status {
            bytes,
            ..Status::EMPTY
        })
    }

    pub fn is_contiguous(&self) -> bool {
        self.memory.buffer().contiguous().is_some()
    }

    /// The bytes for some of the span's positions, side by side: in the plan's memory if they lie so
    /// there, or else in `spare`. What a read puts there must then be [delivered](Self::deliver).
    pub fn packed(&self, positions: &Range<u64>, spare: &mut Vec<u8>) -> *mut u8 {
        let (buffer, bytes) = (self.memory.buffer(), self.within(positions));
        if let Some(start) = buffer.contiguous() {
            return start.wrapping_add(bytes.start);
        }
        spare.resize(bytes.len(), 0);
        if self.direction == Direction::Write {
            // SAFETY: a plan's memory is valid, and has the span's bytes.
            unsafe { buffer.pack(bytes.start, spare) };
        }
        spare.as_mut_ptr()
    }

    /// Completes the read of these positions, which start where those of [`packed`](Self::packed) did.
    pub fn deliver(&self, positions: &Range<u64>, spare: &[u8]) {
        if self.direction == Direction::Read && !self.is_contiguous() {
            let bytes = self.within(positions);
            // SAFETY: a plan's memory is valid, and has the span's bytes.
            unsafe {
                self.memory
                    .buffer()
                    .unpack(bytes.start, &spare[..bytes.len()])
            };
        }
    }

    fn within(&self, positions: &Range<u64>) -> Range<usize> {
        let Range { start, end } = self.span.positions;
        assert!(start <= positions.start && positions.end <= end);
        (positions.start - start) as usize..(positions.end - start) as usize
    }
}
