//! The arguments of the collectives that combine data.

use mica_coll::{Call, Reduction};
use mica_datatype::data::Data;
use mica_datatype::op::Combiner;

use super::check::{Role, check_in_place, required};
use super::forms::Collective;
use crate::error::error;
use crate::raw::{Buffer, Region};
use crate::{Communicator, Op, Rank, Result};

/// Combines the data of all processes at the root.
#[derive(Clone, Debug)]
pub struct Reduce {
    /// This process's data. At the root, `None` takes it from `receive`.
    pub send: Option<*const u8>,
    /// Where the root's result goes. Elsewhere only its count and datatype matter.
    pub receive: Region,
    /// How to combine.
    pub op: Op,
    /// The root's rank. In its own group of an intercommunicator: `ROOT` or `PROC_NULL`.
    pub root: Rank,
}

/// Combines the data of all processes, and gives each the same result. On an intercommunicator,
/// each group gets the result of the other.
#[derive(Clone, Debug)]
pub struct AllReduce {
    /// This process's data; `None` takes it from `receive`.
    pub send: Option<*const u8>,
    /// Where the result goes.
    pub receive: Region,
    /// How to combine.
    pub op: Op,
}

/// Combines the data of all processes, and gives each one block of the result.
#[derive(Clone, Debug)]
pub struct ReduceScatter {
    /// This process's data, all blocks one after another; `None` takes it from `receive`'s address.
    pub send: Option<*const u8>,
    /// Where this process's block goes.
    pub receive: Region,
    /// The items in the block of each rank of this process's group; `None` if all are like `receive`.
    pub counts: Option<Vec<usize>>,
    /// How to combine.
    pub op: Op,
}

/// Gives each process the combination of the data of all ranks up to its own.
#[derive(Clone, Debug)]
pub struct Scan {
    /// This process's data; `None` takes it from `receive`.
    pub send: Option<*const u8>,
    /// Where the result goes.
    pub receive: Region,
    /// How to combine.
    pub op: Op,
    /// Whether a process's own data is left out. Rank 0's `receive` then stays as it is.
    pub exclusive: bool,
}

macro_rules! only_describe_memory {
    ($($arguments:ty),*) => {$(
        // SAFETY: it only describes memory; every access to that is an `unsafe` call.
        unsafe impl Send for $arguments {}
        // SAFETY: as above.
        unsafe impl Sync for $arguments {}
    )*};
}

only_describe_memory!(Reduce, AllReduce, ReduceScatter, Scan);

/// The operands, unless they are empty.
///
/// # Safety
/// As for [`Data::new`], for `receive` and for as many items at `send`.
#[inline(always)]
unsafe fn reduction<'a>(
    send: Option<*const u8>,
    receive: Buffer<'a>,
    op: &'a Op,
) -> Result<Option<Reduction<'a>>> {
    let combiner = Combiner::new(op, receive.datatype)?;
    let address = send.map_or(receive.address, <*const u8>::cast_mut);
    // SAFETY: passed on from the caller.
    let (input, output) = unsafe { (Data::new(Buffer { address, ..receive }), Data::new(receive)) };
    Ok((input.size() > 0).then_some(Reduction {
        input,
        output,
        combiner,
    }))
}

impl Collective for Reduce {
    fn op(&self) -> Option<&Op> {
        Some(&self.op)
    }

    #[inline(always)]
    fn check(&self, comm: &Communicator) -> Result<()> {
        match Role::of(comm, self.root)? {
            Role::Bystander => return Ok(()),
            Role::Member => required(&self.send, "sendbuf").map(drop)?,
            Role::Root => {}
        }
        Combiner::new(&self.op, &self.receive.datatype).map(drop)
    }

    #[inline(always)]
    unsafe fn call<'a>(&'a self, comm: &'a Communicator) -> Result<Option<Call<'a>>> {
        if Role::of(comm, self.root)? == Role::Bystander {
            return Ok(None);
        }
        // SAFETY: passed on from the caller; only the root's output is used.
        let reduction = unsafe { reduction(self.send, self.receive.buffer(), &self.op) }?;
        Ok(reduction.map(|reduction| Call::Reduce(reduction, self.root)))
    }
}

impl Collective for AllReduce {
    fn op(&self) -> Option<&Op> {
        Some(&self.op)
    }

    #[inline(always)]
    fn check(&self, comm: &Communicator) -> Result<()> {
        check_in_place(comm, &self.send)?;
        Combiner::new(&self.op, &self.receive.datatype).map(drop)
    }

    #[inline(always)]
    unsafe fn call<'a>(&'a self, _: &'a Communicator) -> Result<Option<Call<'a>>> {
        // SAFETY: passed on from the caller.
        Ok(unsafe { reduction(self.send, self.receive.buffer(), &self.op) }?.map(Call::Allreduce))
    }
}

impl Collective for ReduceScatter {
    fn op(&self) -> Option<&Op> {
        Some(&self.op)
    }

    #[inline]
    fn check(&self, comm: &Communicator) -> Result<()> {
        check_in_place(comm, &self.send)?;
        let (given, size) = (self.counts.as_ref().map(Vec::len), comm.size() as usize);
        if let Some(given) = given.filter(|&given| given != size) {
            return Err(error!(
                Count,
                "recvcounts has {given} entries, but comm has {size} ranks"
            ));
        }
        Combiner::new(&self.op, &self.receive.datatype).map(drop)
    }

    #[inline(always)]
    unsafe fn call<'a>(&'a self, comm: &'a Communicator) -> Result<Option<Call<'a>>> {
        let (counts, each) = (self.counts.as_deref(), self.receive.count);
        let (total, own) = match counts {
            Some(counts) => (
                counts.iter().copied().fold(0, usize::saturating_add),
                counts[comm.rank() as usize],
            ),
            None => (comm.size() as usize * each, each),
        };
        // SAFETY: passed on from the caller; the output is cut to this process's block.
        let whole =
            unsafe { reduction(self.send, self.receive.buffer().slice(0, total), &self.op) }?;
        Ok(whole.map(|whole| {
            let output = whole.output.items(0..own);
            Call::ReduceScatter(Reduction { output, ..whole }, counts)
        }))
    }
}

impl Collective for Scan {
    fn op(&self) -> Option<&Op> {
        Some(&self.op)
    }

    #[inline(always)]
    fn check(&self, comm: &Communicator) -> Result<()> {
        comm.require_intra("a scan")?;
        Combiner::new(&self.op, &self.receive.datatype).map(drop)
    }

    #[inline(always)]
    unsafe fn call<'a>(&'a self, _: &'a Communicator) -> Result<Option<Call<'a>>> {
        let exclusive = self.exclusive;
        // SAFETY: passed on from the caller.
        let reduction = unsafe { reduction(self.send, self.receive.buffer(), &self.op) }?;
        Ok(reduction.map(|reduction| Call::Scan {
            reduction,
            exclusive,
        }))
    }
}
