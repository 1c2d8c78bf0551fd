//! Files that the processes of a communicator read and write together (MPI 5.0, chapter 14).
//!
//! ```
//! use mica::file::{File, Mode};
//! # let universe = mica::initialize()?;
//! # let world = universe.world();
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("ranks");
//!
//! let file = File::open(&world, &path, Mode::CREATE | Mode::READ_WRITE, &mica::Info::new())?;
//! file.write_ordered(&world.rank())?;
//! let mut first = -1;
//! file.read_at_all(0, &mut first)?;
//! assert_eq!(first, 0);
//! file.close()?;
//! # Ok::<(), mica::Error>(())
//! ```
//!
//! Every read or write is an [`Access`]. Its `view` says which bytes of the file it covers. Those
//! move by this process's own system calls (`independent`), or, if a `collective` call finds the
//! processes' bytes interleaved, by those of a few aggregators (`two_phase`). A nonblocking access
//! does the same on a `worker` thread. The shared file pointer and the locks of atomic mode are
//! kept by a `server` at rank 0, so the file system needs no locks, and holds no other file.

mod access;
mod aggregators;
mod collective;
// Public for the fuzz target only.
#[doc(hidden)]
pub mod coverage;
mod descriptor;
mod hints;
mod independent;
mod open;
mod pointers;
mod representation;
mod server;
mod shares;
mod two_phase;
mod typed;
mod view;
mod worker;

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

pub use access::{Access, Direction, Position};
pub(crate) use hints::Defaults;
pub use open::Mode;
pub use pointers::Seek;
pub use representation::{RawRepresentation, Representation, register_representation};
pub use view::{Displacement, View};

use crate::error::error;
use crate::{Communicator, Datatype, Error, ErrorClass, Group, Info, Op, Result, lock};
use descriptor::Descriptor;
use hints::Hints;
use view::Mapping;
use worker::Worker;

/// An open file. Any thread may use it, but all processes make its collective calls in one order.
///
/// Dropping it closes it at this process alone, and hides the errors that [`close`](Self::close)
/// would report.
pub struct File {
    inner: Arc<Inner>,
    /// A collective access waits for other processes, so it must not hold up an independent one.
    collective_worker: Worker,
    independent_worker: Worker,
}

/// What the workers share with the program's threads.
struct Inner {
    /// A duplicate, so that the file's messages meet no others.
    comm: Communicator,
    descriptor: Descriptor,
    mode: Mode,
    state: Mutex<State>,
    aggregators: Mutex<aggregators::Aggregators>,
    server: server::Client,
}

struct State {
    view: Arc<Mapping>,
    hints: Hints,
    is_atomic: bool,
    /// The individual file pointer, in bytes of the view.
    pointer: u64,
    shared_pointer: server::Epoch,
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
    /// other than an [`Access`], which then fails with `class` at the other processes too.
    pub fn refuse(&self, class: ErrorClass) {
        self.agree::<0>(Err(Error::new(class, ""))).ok();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.inner.state)
    }

    fn finish_accesses(&self) {
        self.collective_worker.finish();
        self.independent_worker.finish();
    }

    /// [`agree`], after this process's nonblocking accesses.
    fn agree<const N: usize>(&self, own: Result<[i64; N]>) -> Result<[i64; N]> {
        self.finish_accesses();
        agree(&self.inner.comm, own)
    }

    /// Fails at all processes unless all have the same value for the argument `name`.
    fn agree_on(&self, name: &str, own: Result<i64>) -> Result<()> {
        require_same(name, self.agree(own.map(|value| [value, !value]))?)
    }

    /// Gives all processes the result of what rank 0 alone does.
    fn at_first_rank(&self, act: impl FnOnce() -> Result<u64>) -> Result<u64> {
        let own = match self.inner.comm.rank() {
            0 => act().and_then(view::signed),
            _ => Ok(0),
        };
        let [value] = agree(&self.inner.comm, own.map(|value| [value]))?;
        Ok(value as u64)
    }
}

/// The largest of the processes' values at each index. One process's failure becomes everyone's.
///
/// The message has one length for every `N`, so that [`File::refuse`] fits any call.
fn agree<const N: usize>(comm: &Communicator, own: Result<[i64; N]>) -> Result<[i64; N]> {
    let mut words = [i64::MIN; 11];
    match &own {
        Ok(values) => words[1..=N].copy_from_slice(values),
        Err(error) => words[0] = (error.class() as i64) << 32 | i64::from(comm.rank()),
    }
    comm.all_reduce_in_place(&mut words, &Op::MAX)?;
    own?;
    let (class, rank) = (words[0] >> 32, words[0] as i32);
    match ErrorClass::ALL.iter().find(|it| **it as i64 == class) {
        Some(&class) => Err(Error::new(
            class,
            format!("{} at rank {rank}", class.description()),
        )),
        None => Ok(std::array::from_fn(|index| words[1 + index])),
    }
}

/// What to bring to an agreement so that rank 0's `values` win.
fn from_first_rank<const N: usize>(comm: &Communicator, values: [i64; N]) -> [i64; N] {
    match comm.rank() {
        0 => values,
        _ => [i64::MIN; N],
    }
}

/// Takes the outcome of an agreement on `[value, !value]`.
fn require_same(name: &str, [largest, inverted_smallest]: [i64; 2]) -> Result<()> {
    match largest == !inverted_smallest {
        true => Ok(()),
        false => Err(error!(NotSame, "{name} differs between the processes")),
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
