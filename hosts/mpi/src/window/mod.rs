//! One-sided communication: memory that other processes read and write (MPI 5.0, chapter 12).
//!
//! [`TypedWindow`] is the safe form. [`Window`] is the untyped one beneath it.
//!
//! Everything works by messages. An *origin* sends requests (`wire`) and keeps track of what is in
//! flight (`link`). Each process runs one task for each window, the `target`, which serves requests
//! one at a time, also while the program computes. That one rule makes accumulates atomic, keeps
//! them in order, and lets one round trip confirm all requests before it. Plain puts and gets take
//! a shorter way where there is one: shared memory, or the mtl's own put and get.

mod access;
mod create;
mod epoch;
mod flight;
mod grant;
mod link;
mod locks;
mod passive;
mod target;
mod typed;
// Public for the fuzz target only.
#[doc(hidden)]
pub mod wire;

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex};

pub use access::{Access, Target};
pub use epoch::Assertions;
pub use locks::LockKind;
pub use typed::{Epoch, TypedWindow};

use crate::error::error;
use crate::{Communicator, Group, Info, Rank, Result, hints, lock};

/// Memory that each process of a group opens to the others.
///
/// Clones are the same window, and any thread may use it. It serves the others until all have
/// called [`free`](Self::free), or the job ends.
#[derive(Clone)]
pub struct Window(Arc<Inner>);

struct Inner {
    /// A duplicate, so that the window's messages meet no others.
    comm: Communicator,
    flavor: Flavor,
    base: usize,
    members: Vec<Member>,
    /// Keeps memory that the window owns mapped.
    _memory: create::Memory,
    origin: Mutex<Origin>,
    global: grant::GlobalLock,
    served: target::Served,
    info: Mutex<Info>,
}

/// What every process knows of each one's memory.
#[derive(Default)]
struct Member {
    size: usize,
    unit: usize,
    /// Where it is in this process, if it is mapped here.
    address: Option<usize>,
    /// The key for the mtl's put and get; empty if there is none.
    key: Vec<u8>,
}

/// This process as the origin of accesses.
#[derive(Default)]
struct Origin {
    epochs: epoch::Epochs,
    links: link::Links,
}

/// How a window got its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// From the program, with [`Window::create`].
    Created,
    /// From Mica, with [`Window::allocate`].
    Allocated,
    /// From Mica, mapped into all processes, with [`Window::allocate_shared`].
    Shared,
    /// Piece by piece, with [`Window::attach`].
    Dynamic,
}

/// One process's memory in a window, as this process can load and store it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// The first byte; null if there is none.
    pub base: *mut u8,
    /// The number of bytes.
    pub size: usize,
    /// The bytes in one unit of a displacement.
    pub unit: usize,
}

impl Window {
    /// The first byte of this process's memory; null for a dynamic window.
    pub fn base(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.0.base)
    }

    /// The number of bytes that this process has in the window; 0 for a dynamic one.
    pub fn size(&self) -> usize {
        self.0.own().size
    }

    /// The bytes in one unit of a displacement at this process.
    pub fn unit(&self) -> usize {
        self.0.own().unit
    }

    /// How the window got its memory.
    pub fn flavor(&self) -> Flavor {
        self.0.flavor
    }

    /// The processes.
    pub fn group(&self) -> &Group {
        self.0.comm.group()
    }

    /// The hints that are in force, defaults included.
    pub fn info(&self) -> Info {
        lock(&self.0.info).with_defaults(hints::WINDOW)
    }

    /// Sets the hints that a window takes once it is made, and ignores others.
    pub fn set_info(&self, info: &Info) {
        lock(&self.0.info).accept(hints::WINDOW, info);
    }

    /// The memory of `rank`, or of the lowest rank that has any. Unless the window is
    /// [shared](Flavor::Shared), only this process's own is within reach; the others' are empty.
    pub fn shared_query(&self, rank: Option<Rank>) -> Result<Segment> {
        if self.flavor() == Flavor::Dynamic {
            return Err(error!(RmaFlavor, "a dynamic window has no memory to share"));
        }
        let has_memory = |member: &&Member| member.size > 0;
        let member = match rank {
            Some(rank) => self.0.member(rank)?,
            None => self
                .0
                .members
                .iter()
                .find(has_memory)
                .unwrap_or(&self.0.members[0]),
        };
        Ok(Segment {
            base: std::ptr::with_exposed_provenance_mut(
                member.address.filter(|_| member.size > 0).unwrap_or(0),
            ),
            size: member.address.map_or(0, |_| member.size),
            unit: member.unit,
        })
    }

    /// Opens `size` bytes to a dynamic window. Their displacements are their addresses.
    ///
    /// # Safety
    /// They stay valid to read and write until they are detached or the window is freed.
    pub unsafe fn attach(&self, base: *mut u8, size: usize) -> Result<()> {
        self.require_dynamic()?;
        let start = base.expose_provenance();
        lock(&self.0.served.attached).attach(start..start.saturating_add(size))
    }

    /// Undoes the [`attach`](Self::attach) of the memory at `base`.
    pub fn detach(&self, base: *const u8) -> Result<()> {
        self.require_dynamic()?;
        lock(&self.0.served.attached).detach(base.addr())
    }

    fn require_dynamic(&self) -> Result<()> {
        match self.flavor() {
            Flavor::Dynamic => Ok(()),
            _ => Err(error!(
                RmaFlavor,
                "only a dynamic window takes attached memory"
            )),
        }
    }
}

impl Inner {
    fn own(&self) -> &Member {
        &self.members[self.comm.rank() as usize]
    }

    fn member(&self, rank: Rank) -> Result<&Member> {
        self.comm.group().check_rank("rank", rank)?;
        Ok(&self.members[rank as usize])
    }
}

impl Member {
    fn contains(&self, bytes: &Range<isize>) -> bool {
        bytes.start >= 0 && bytes.end as usize <= self.size
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Window");
        fields
            .field("flavor", &self.flavor())
            .field("size", &self.size());
        fields.finish_non_exhaustive()
    }
}
