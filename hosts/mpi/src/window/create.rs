//! Making and freeing windows (MPI 5.0, section 12.2).

use std::sync::{Arc, Mutex};

use memmap2::MmapMut;
use mica_engine::{Drive, Span};
use mica_framework::SharedMemory;

use super::wire::Request;
use super::{Flavor, Inner, Member, Window, target};
use crate::collective::{all_or_none, exchange, map_everywhere};
use crate::error::error;
use crate::{Communicator, ErrorClass, Result};

/// The memory that a window owns.
#[expect(dead_code, reason = "the mappings are held only to be dropped")]
pub(super) enum Memory {
    None,
    Private(MmapMut),
    Shared(SharedMemory),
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
        let (comm, members) = introduce(comm, size, unit)?;
        let mut memory = all_or_none(&comm, ErrorClass::NoMem, private_memory(size))?;
        let base = memory.as_mut_ptr().expose_provenance();
        Self::open(
            comm,
            Flavor::Allocated,
            base,
            members,
            Memory::Private(memory),
        )
    }

    /// Like [`allocate`](Self::allocate), for processes of one host, each of which can load and store
    /// [all of it](Self::shared_query). Each rank's memory starts where the one before's ends.
    pub fn allocate_shared(comm: &Communicator, size: usize, unit: usize) -> Result<Self> {
        let (comm, mut members) = introduce(comm, size, unit)?;
        let total = members
            .iter()
            .map(|member| member.size)
            .fold(0, usize::saturating_add);
        // The kernel grants shared memory of any size, and kills a process once it is used. So ask
        // whether it would grant as much private memory.
        let trial = (comm.rank() == 0).then(|| private_memory(total).map(drop));
        all_or_none(&comm, ErrorClass::NoMem, trial.transpose())?;
        let memory = map_everywhere(&comm, "mica-window", total)?;
        let mut address = memory.words().as_ptr().expose_provenance();
        for member in &mut members {
            member.address = Some(address);
            address += member.size;
        }
        let base = members[comm.rank() as usize].address.unwrap_or(0);
        Self::open(comm, Flavor::Shared, base, members, Memory::Shared(memory))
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
            served,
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
    let key = (size > 0 && comm.size() > 1).then(|| comm.engine().expose(span).ok());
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
