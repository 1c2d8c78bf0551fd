//! The individual and the shared file pointer (MPI 5.0, sections 14.4.3 and 14.4.4).

use mica_api::Result;
use mica_api::collective::exchange;
use mica_datatype::error;

use crate::File;
use crate::worker::Caller;

/// Where to move a file pointer, in etypes of the view.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seek {
    /// From the start of the view.
    Start(u64),
    /// From where it is.
    Current(i64),
    /// From the end of the file.
    End(i64),
}

impl File {
    /// The individual file pointer, in etypes.
    pub fn position(&self) -> Result<u64> {
        self.mode().require_random()?;
        let state = self.state();
        Ok(state.view.etypes_before(state.pointer))
    }

    /// Moves the individual file pointer.
    pub fn seek(&self, to: Seek) -> Result<()> {
        self.mode().require_random()?;
        let pointer = self.destination(to, Self::position)?;
        self.state().pointer = pointer;
        Ok(())
    }

    /// The shared file pointer, in etypes.
    pub fn shared_position(&self) -> Result<u64> {
        let position = self.advance_shared(0)?;
        Ok(self.state().view.etypes_before(position))
    }

    /// Moves the shared file pointer. Collective, with the same argument at all processes.
    pub fn seek_shared(&self, to: Seek) -> Result<()> {
        let distance = match to {
            Seek::Start(etypes) => etypes as i64,
            Seek::Current(etypes) | Seek::End(etypes) => etypes,
        };
        self.agree_on("offset", self.mode().require_random().map(|()| distance))?;
        let pointer = self.at_first_rank(|| self.destination(to, Self::shared_position))?;
        self.state().shared_pointer.restart_at(pointer);
        Ok(())
    }

    /// Where in the file the etype at `offset` of the view starts.
    pub fn byte_offset(&self, offset: u64) -> Result<u64> {
        let view = self.state().view.clone();
        let span = view.span(view.position_after(offset)?, 1)?;
        Ok(match span.bytes() {
            0 => span.offsets.start,
            _ => view.offset_of(span.positions.start),
        })
    }

    fn destination(&self, to: Seek, current: fn(&Self) -> Result<u64>) -> Result<u64> {
        let view = self.state().view.clone();
        let (from, distance) = match to {
            Seek::Start(etypes) => (etypes, 0),
            Seek::Current(distance) => (current(self)?, distance),
            Seek::End(distance) => (view.etypes_before(view.end_of(self.size()?)?), distance),
        };
        let before_start = || {
            error!(
                Arg,
                "offset is {distance}, but the view has only {from} etypes before"
            )
        };
        view.position_after(from.checked_add_signed(distance).ok_or_else(before_start)?)
    }

    /// Moves the shared file pointer by `bytes`, and gives the position at which it was.
    pub(crate) fn advance_shared(&self, bytes: u64) -> Result<u64> {
        let epoch = self.state().shared_pointer;
        let caller = Caller::program(&self.inner.comm);
        self.inner.server.advance(caller, epoch, bytes)
    }

    /// The same for all processes, as if they took turns in the order of their ranks. Collective.
    pub(crate) fn advance_in_order(&self, bytes: u64) -> Result<u64> {
        self.collective_worker.finish();
        let all = exchange(&self.inner.comm, bytes)?;
        let sum = |lengths: &[u64]| lengths.iter().copied().fold(0, u64::saturating_add);
        let first = self.at_first_rank(|| self.advance_shared(sum(&all)))?;
        Ok(first.saturating_add(sum(&all[..self.inner.comm.rank() as usize])))
    }
}
