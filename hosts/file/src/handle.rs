//! An open file: its size, mode, hints and view.

use std::fmt;
use std::sync::{Arc, MutexGuard};

use mica_api::{Datatype, Error, ErrorClass, Group, Info, Result};
use mica_datatype::lock;

use crate::agreement::{agree, from_first_rank, require_same};
use crate::descriptor::Descriptor;
use crate::hints::{self, Hints};
use crate::state::{Inner, State};
use crate::view::{self, Mapping};
use crate::worker::Worker;
use crate::{Direction, Mode, View};

/// An open file. Any thread may use it, but all processes make its collective calls in one order.
///
/// Dropping it closes it at this process alone, and hides the errors that [`close`](Self::close)
/// would report.
pub struct File {
    pub(crate) inner: Arc<Inner>,
    /// The thread for collective accesses, which wait for other processes, and so must not hold up
    /// an independent one.
    pub(crate) collective_worker: Worker,
    pub(crate) independent_worker: Worker,
}

impl File {
    /// The processes that have opened the file.
    pub fn group(&self) -> &Group {
        self.inner.comm.group()
    }

    /// How it was opened.
    pub fn mode(&self) -> Mode {
        self.inner.mode
    }

    /// Its length in bytes.
    pub fn size(&self) -> Result<u64> {
        self.inner.descriptor.size()
    }

    /// Cuts the file to `size` bytes, or extends it with zeros. Collective.
    pub fn set_size(&self, size: u64) -> Result<()> {
        self.resize(size, Descriptor::truncate)
    }

    /// Reserves storage for the first `size` bytes, extending the file if need be. Collective.
    pub fn preallocate(&self, size: u64) -> Result<()> {
        self.resize(size, Descriptor::allocate)
    }

    fn resize(&self, size: u64, change: fn(&Descriptor, u64) -> Result<()>) -> Result<()> {
        let allowed = (self.mode().require(Direction::Write)).and(self.mode().require_random());
        self.agree_on("size", allowed.and(view::signed(size)))?;
        self.at_first_rank(|| change(&self.inner.descriptor, size).map(|()| 0))
            .map(drop)
    }

    /// Returns once the storage device has what all processes have written. Collective.
    pub fn sync(&self) -> Result<()> {
        self.finish_accesses();
        self.agree(self.inner.descriptor.sync().map(|()| []))
            .map(drop)
    }

    /// Whether the file is in [atomic mode](Self::set_atomic).
    pub fn is_atomic(&self) -> bool {
        self.state().is_atomic
    }

    /// In atomic mode, overlapping accesses happen one after the other, each as a whole. Collective.
    pub fn set_atomic(&self, is_atomic: bool) -> Result<()> {
        self.agree_on("flag", Ok(is_atomic.into()))?;
        self.state().is_atomic = is_atomic;
        Ok(())
    }

    /// The hints that are in force.
    pub fn info(&self) -> Info {
        let mut info = self.state().hints.to_info();
        // A name that is too long for a hint is left out.
        let name = self.inner.descriptor.path().to_string_lossy();
        info.set("filename", &name).ok();
        info
    }

    /// Changes the hints that `info` names. Collective; rank 0's values hold for all.
    pub fn set_info(&self, info: &Info) -> Result<()> {
        let hints = self.agree(Ok(self.proposed_hints(info)))?;
        self.state().hints = Hints::from_words(hints);
        Ok(())
    }

    fn proposed_hints(&self, info: &Info) -> hints::Words {
        let hints = self.state().hints.with(info, self.inner.comm.size());
        from_first_rank(&self.inner.comm, hints.to_words())
    }

    /// Which bytes of the file this process sees.
    pub fn view(&self) -> View {
        self.state().view.view.clone()
    }

    /// Changes the view, and moves both file pointers to its start. Collective.
    pub fn set_view(&self, view: View, info: &Info) -> Result<()> {
        let mut view = Ok(view);
        // All take part in this step, whatever they have passed, so that none is left waiting.
        if self.mode().contains(Mode::SEQUENTIAL) {
            self.agree(Ok([]))?;
            let here = self.shared_position().and_then(|at| self.byte_offset(at));
            view = view.and_then(|view| Ok(view.with_current(here?)));
        }
        let is_writable = self.mode().require(Direction::Write).is_ok();
        let mapping = view.and_then(|view| Mapping::new(view, is_writable));
        let hints = mapping.as_ref().map(|_| self.proposed_hints(info));
        let hints = self.agree(hints.map_err(Error::clone))?;
        let mut state = self.state();
        state.view = Arc::new(mapping?);
        state.hints = Hints::from_words(hints);
        state.pointer = 0;
        state.shared_pointer.restart_at(0);
        Ok(())
    }

    /// The extent of `datatype` in the view's representation.
    pub fn type_extent(&self, datatype: &Datatype) -> Result<isize> {
        let view = self.state().view.clone();
        Ok(view.in_file(datatype)?.extent())
    }

    /// For a binding whose own check of the arguments has failed: takes part in a collective call
    /// other than an [`Access`](crate::Access), which then fails with `class` at the other processes too.
    pub fn refuse(&self, class: ErrorClass) {
        self.agree::<0>(Err(Error::new(class, ""))).ok();
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.inner.state)
    }

    pub(crate) fn finish_accesses(&self) {
        self.collective_worker.finish();
        self.independent_worker.finish();
    }

    /// [`agree`], after this process's nonblocking accesses.
    fn agree<const N: usize>(&self, own: Result<[i64; N]>) -> Result<[i64; N]> {
        self.finish_accesses();
        agree(&self.inner.comm, own)
    }

    /// Fails at all processes unless all have the same value for the argument `name`.
    pub(crate) fn agree_on(&self, name: &str, own: Result<i64>) -> Result<()> {
        require_same(name, self.agree(own.map(|value| [value, !value]))?)
    }

    /// Gives all processes the result of what rank 0 alone does.
    pub(crate) fn at_first_rank(&self, act: impl FnOnce() -> Result<u64>) -> Result<u64> {
        let own = match self.inner.comm.rank() {
            0 => act().and_then(view::signed),
            _ => Ok(0),
        };
        let [value] = agree(&self.inner.comm, own.map(|value| [value]))?;
        Ok(value as u64)
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("File");
        fields
            .field("path", &self.inner.descriptor.path())
            .field("mode", &self.mode());
        fields.finish_non_exhaustive()
    }
}
