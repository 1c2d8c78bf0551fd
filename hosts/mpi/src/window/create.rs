//! Making and freeing windows (MPI 5.0, section 12.2).

use std::sync::{Arc, Mutex};

use memmap2::MmapMut;
use mica_engine::{Drive, Span};
use mica_engine::{Segment, Sharing};
use rustix::param::page_size;

use super::wire::Request;
use super::{Flavor, Inner, Member, Window, target};
use crate::collective::{all_or_none, exchange, map_everywhere};
use crate::error::error;
use crate::{Communicator, ErrorClass, Info, Result, lock};

/// The memory that a window owns.
#[expect(dead_code, reason = "the mappings are held only to be dropped")]
pub(super) enum Memory {
    None,
    Private(MmapMut),
    Shared(Segment),
}

const ALIGNMENT: &str = "mpi_minimum_memory_alignment";
const NONCONTIGUOUS: &str = "alloc_shared_noncontig";

fn alignment_in(info: &Info) -> Option<usize> {
    info.get(ALIGNMENT)?
        .parse()
        .ok()
        .filter(|&it| usize::is_power_of_two(it))
}

impl Window {
    /// A window on `size` bytes of the program's, with displacements in `unit`s of bytes. Collective.
    ///
    /// # Safety
    /// The bytes stay valid to read and write until the window is freed.
    pub unsafe fn create(
        comm: &Communicator,
        base: *mut u8,
        size: usize,
        unit: usize,
    ) -> Result<Self> {
        let (comm, members) = introduce(comm, size, unit)?;
        Self::open(
            comm,
            Flavor::Created,
            base.expose_provenance(),
            members,
            Memory::None,
        )
    }

    /// A window on `size` new, zeroed bytes that start on a page. Collective.
    pub fn allocate(comm: &Communicator, size: usize, unit: usize) -> Result<Self> {
        Self::allocate_with_info(comm, size, unit, &Info::new())
    }

    /// Like [`allocate`](Self::allocate), on the boundary of `mpi_minimum_memory_alignment`.
    pub fn allocate_with_info(
        comm: &Communicator,
        size: usize,
        unit: usize,
        info: &Info,
    ) -> Result<Self> {
        let (comm, members) = introduce(comm, size, unit)?;
        let boundary = alignment_in(info).unwrap_or(1).max(page_size());
        let room = size.saturating_add(boundary - page_size());
        let mut memory = all_or_none(&comm, ErrorClass::NoMem, private_memory(room))?;
        let base = memory
            .as_mut_ptr()
            .expose_provenance()
            .next_multiple_of(boundary);
        Self::open(
            comm,
            Flavor::Allocated,
            base,
            members,
            Memory::Private(memory),
        )
        .inspect(|window| window.note_alignment(info))
    }

    /// Like [`allocate`](Self::allocate), for processes of one host, each of which can load and store
    /// [all of it](Self::shared_query). Each rank's memory starts where the one before's ends.
    pub fn allocate_shared(comm: &Communicator, size: usize, unit: usize) -> Result<Self> {
        Self::allocate_shared_with_info(comm, size, unit, &Info::new())
    }

    /// Like [`allocate_shared`](Self::allocate_shared). If all processes give the hint
    /// `alloc_shared_noncontig`, each rank's memory starts on a page.
    pub fn allocate_shared_with_info(
        comm: &Communicator,
        size: usize,
        unit: usize,
        info: &Info,
    ) -> Result<Self> {
        let (comm, mut members) = introduce(comm, size, unit)?;
        let has_gaps = exchange(&comm, u8::from(info.get(NONCONTIGUOUS) == Some("true")))?
            .iter()
            .all(|&it| it == 1);
        let step = if has_gaps { page_size() } else { 1 };
        let room = |member: &Member| {
            member
                .size
                .checked_next_multiple_of(step)
                .unwrap_or(usize::MAX)
        };
        let total = members.iter().map(room).fold(0, usize::saturating_add);
        // The kernel grants shared memory of any size, and kills a process once it is used. So ask
        // whether it would grant as much private memory.
        let trial = (comm.rank() == 0).then(|| private_memory(total).map(drop));
        all_or_none(&comm, ErrorClass::NoMem, trial.transpose())?;
        let memory = map_everywhere(&comm, total, Sharing::Required)?;
        let mut address = memory.words().as_ptr().expose_provenance();
        for member in &mut members {
            member.address = Some(address);
            address += room(member);
        }
        let base = members[comm.rank() as usize].address.unwrap_or(0);
        let window = Self::open(comm, Flavor::Shared, base, members, Memory::Shared(memory))?;
        lock(&window.0.info).insert(NONCONTIGUOUS, &has_gaps.to_string());
        window.note_alignment(info);
        Ok(window)
    }

    /// Keeps the alignment that was asked for as a hint, if this process's memory has it.
    fn note_alignment(&self, info: &Info) {
        if let Some(bytes) = alignment_in(info).filter(|&it| self.0.base.is_multiple_of(it)) {
            lock(&self.0.info).insert(ALIGNMENT, &bytes.to_string());
        }
    }

    /// A window that has no memory until some is [attached](Self::attach). Collective.
    pub fn dynamic(comm: &Communicator) -> Result<Self> {
        let (comm, members) = introduce(comm, 0, 1)?;
        Self::open(comm, Flavor::Dynamic, 0, members, Memory::None)
    }

    fn open(
        comm: Communicator,
        flavor: Flavor,
        base: usize,
        mut members: Vec<Member>,
        memory: Memory,
    ) -> Result<Self> {
        if matches!(flavor, Flavor::Created | Flavor::Allocated) {
            members[comm.rank() as usize].address = Some(base);
            exchange_keys(&comm, base, &mut members)?;
        }
        let (origin, served) = (Mutex::default(), target::Served::default());
        let window = Arc::new(Inner {
            comm,
            flavor,
            base,
            members,
            _memory: memory,
            origin,
            global: Default::default(),
            served,
            info: Mutex::default(),
        });
        window
            .comm
            .engine()
            .spawn(target::serve(window.clone()), Drive::Always);
        Ok(Self(window))
    }

    /// Waits until all processes have called it, and stops serving them. No epoch may be open.
    /// Memory that the window owns goes with its last clone.
    pub fn free(&self) -> Result<()> {
        let Inner { comm, served, .. } = &*self.0;
        if served.end.get() == Some(&Ok(())) {
            return Err(error!(Win, "the window has been freed already"));
        }
        let mut origin = self.origin();
        origin.epochs.require_idle("free")?;
        origin.epochs = Default::default();
        let targets = origin.links.busy();
        drop(origin);
        let result = self.finish_at_targets(&targets).and(comm.barrier());
        self.with_each(&[comm.rank()], |own| {
            own.request(&Request::Stop, &[]).map(drop)
        })?;
        comm.engine().wait_until(|| served.end.get().is_some());
        if !self.0.own().key.is_empty() {
            comm.engine().conceal(&self.0.own().key);
        }
        result
    }
}

fn private_memory(size: usize) -> Result<MmapMut> {
    MmapMut::map_anon(size)
        .map_err(|cause| error!(NoMem, "no memory for a window of {size} bytes: {cause}"))
}

/// The window's own communicator, and everyone's size and unit.
fn introduce(comm: &Communicator, size: usize, unit: usize) -> Result<(Communicator, Vec<Member>)> {
    comm.require_intra("a window")?;
    if unit == 0 {
        return Err(error!(Disp, "disp_unit is 0, but it must be positive"));
    }
    if isize::try_from(size).is_err() {
        return Err(error!(
            Size,
            "size is {size}, which is more than any memory"
        ));
    }
    let comm = comm.duplicate()?;
    comm.set_name("a window"); // for hang reports
    let member = |[size, unit]: [usize; 2]| Member {
        size,
        unit,
        ..Member::default()
    };
    let members = exchange(&comm, [size, unit])?
        .into_iter()
        .map(member)
        .collect();
    Ok((comm, members))
}

/// Opens the memory to the mtl's put and get, where it has them.
fn exchange_keys(comm: &Communicator, base: usize, members: &mut [Member]) -> Result<()> {
    let size = members[comm.rank() as usize].size;
    // SAFETY: the memory is valid until the window is freed, which conceals it.
    let span = unsafe { Span::new(std::ptr::with_exposed_provenance(base), size) };
    // Messages serve wherever the mtl cannot, whatever its reason.
    // SAFETY: as above.
    let key = (size > 0 && comm.size() > 1).then(|| unsafe { comm.engine().expose(span) }.ok());
    let key = key.flatten().unwrap_or_default();
    let lengths = exchange(comm, key.len())?;
    let mut keys = vec![0u8; lengths.iter().sum()];
    if !keys.is_empty() {
        comm.all_gather_varcount_into(&key, &mut keys, &lengths)?;
    }
    let mut keys = keys.into_iter();
    for (member, length) in members.iter_mut().zip(lengths) {
        member.key = keys.by_ref().take(length).collect();
    }
    Ok(())
}
