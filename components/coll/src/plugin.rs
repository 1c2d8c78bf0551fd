//! Runs a call in a coll plugin, which sees plain bytes and transfers by number.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::marker::PhantomPinned;
use std::ops::Range;
use std::sync::Mutex;
use std::task::{Context, Poll};

use mica_datatype::data::{Data, Parts, Scratch};
use mica_datatype::raw::Buffer;
use mica_datatype::{Error, Result, error, lock};
use mica_engine::{Operation, SendMode};
use mica_framework::coll::{Collective, Services, Shape};

use crate::batch::abandon;
use crate::call::{Call, wrong_length};
use crate::comm::Comm;
use crate::hosts::Placement;
use crate::reduction::PackedOp;
use crate::selection::Plugin;

/// A call in the plugins' terms. Either buffer is `None` where the collective has none.
pub struct Offer<'a> {
    shape: Shape,
    input: Option<Data<'a>>,
    output: Option<Data<'a>>,
    op: Option<PackedOp<'a>>,
}

/// All of some blocks, if they lie one after another.
fn whole(parts: Parts) -> Option<Data> {
    match parts {
        Parts::Even { all, .. } | Parts::Ranges { all, .. } => Some(all),
        _ => None,
    }
}

impl<'a> Offer<'a> {
    /// `None` at all ranks for a call that plugins are not offered.
    fn new(comm: &Comm, call: &Call<'a>) -> Option<Self> {
        let operands =
            (call.reduction()).map_or((None, None), |it| (Some(it.input), Some(it.output)));
        let size = operands.1.map_or(0, |output| output.size());
        let (collective, bytes, root, (input, output)) = match *call {
            Call::Barrier => (Collective::BARRIER, 0, 0, operands),
            Call::Bcast(data, root) => (
                Collective::BCAST,
                data.size(),
                root as usize,
                (Some(data), Some(data)),
            ),
            Call::Reduce(_, root) => (Collective::REDUCE, size, root as usize, operands),
            Call::Allreduce(_) => (Collective::ALLREDUCE, size, 0, operands),
            Call::ReduceScatter(_, None) => (Collective::REDUCE_SCATTER_BLOCK, size, 0, operands),
            Call::Scan {
                exclusive: false, ..
            } => (Collective::SCAN, size, 0, operands),
            Call::Scan { .. } => (Collective::EXSCAN, size, 0, operands),
            Call::Gather(it) => {
                let buffers = (Some(it.own_block(comm.rank)), it.parts.and_then(whole));
                (Collective::GATHER, it.even?, it.root, buffers)
            }
            Call::Scatter(it) => (
                Collective::SCATTER,
                it.even?,
                it.root,
                (it.parts.and_then(whole), it.own),
            ),
            Call::Allgather(own, parts) => (
                Collective::ALLGATHER,
                parts.even_size()?,
                0,
                (Some(own), whole(parts)),
            ),
            Call::Alltoall {
                outgoing, incoming, ..
            } => {
                let buffers = (whole(outgoing.unwrap_or(incoming)), whole(incoming));
                (Collective::ALLTOALL, incoming.even_size()?, 0, buffers)
            }
            Call::ReduceScatter(..) | Call::Neighbor(_) => return None,
        };
        let mut shape = Shape::new(collective, comm.size, bytes);
        shape.root = root;
        shape.is_commutative = call
            .reduction()
            .is_none_or(|it| it.combiner.is_commutative());
        shape.hosts = match comm.placement() {
            Placement::OneHost => 1,
            Placement::OneEach => comm.size,
            Placement::Grouped(hosts) => hosts.count(),
        };
        (bytes > 0 || collective == Collective::BARRIER).then(|| Self {
            shape,
            input,
            output,
            op: call.reduction().map(|it| it.packed()),
        })
    }
}

/// The call in the plugin's terms, if that takes it.
pub fn offer<'a>(comm: &Comm, plugin: &Plugin, call: &Call<'a>) -> Result<Option<Offer<'a>>> {
    let Some(offer) = Offer::new(comm, call) else {
        return Ok(None);
    };
    let is_taken = plugin.module.offers(offer.shape);
    Ok(is_taken
        .map_err(|cause| blame(plugin, cause))?
        .then_some(offer))
}

fn blame(plugin: &Plugin, cause: mica_framework::Error) -> Error {
    let cause = Error::from(cause);
    Error::new(cause.class(), format!("coll {}: {cause}", plugin.name))
}

fn addresses(bytes: &[u8]) -> Range<usize> {
    bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len()
}

/// The program's own memory serves where it is contiguous, and not both input and output.
pub async fn run(comm: &Comm<'_>, plugin: &Plugin, offer: Offer<'_>) -> Result<()> {
    let (input_len, output_len) = offer.shape.lengths(comm.rank);
    let (input, output) = (
        offer.input.filter(|_| input_len > 0),
        offer.output.filter(|_| output_len > 0),
    );
    if let Some(given) = input
        .map(|it| it.size())
        .filter(|&given| given != input_len)
    {
        return Err(wrong_length(given, input_len));
    }
    let direct_output = output
        .and_then(Data::as_bytes)
        .filter(|it| it.size() == output_len);
    let target = direct_output.map_or(0..0, |it| it.address.addr()..it.address.addr() + output_len);
    let is_apart = |bytes: &&[u8]| {
        addresses(bytes).end <= target.start || target.end <= addresses(bytes).start
    };
    let (mut scratch, mut spare) = (Scratch::new(), Vec::new());
    let input = match (input.and_then(Data::as_slice).filter(is_apart), input) {
        (Some(bytes), _) => bytes,
        (None, None) => &[],
        (None, Some(input)) => {
            let copy = scratch.bytes(input_len)?;
            input.copy_to(copy)?;
            copy.as_slice().expect("scratch is contiguous")
        }
    };
    let room = match direct_output {
        // SAFETY: the output is valid to write, and `input` lies elsewhere.
        Some(it) => unsafe { std::slice::from_raw_parts_mut(it.address, output_len) },
        None => {
            spare.resize(output_len, 0);
            &mut spare[..]
        }
    };

    let transfers = Transfers {
        comm,
        input,
        op: offer.op,
        open: Mutex::default(),
    };
    let mut run = (plugin.module).start(offer.shape, comm.rank, (input, room), &transfers);
    let ended = poll_fn(|context| {
        loop {
            let ended_before = transfers.count_ended();
            if let Some(outcome) = run.poll() {
                return Poll::Ready(outcome.map_err(|cause| blame(plugin, cause)));
            }
            match transfers.watch(context) {
                (_, ended) if ended > ended_before => {}
                (0, _) => {
                    let name = &plugin.name;
                    return Poll::Ready(Err(error!(
                        Intern,
                        "coll {name} awaits something other than its transfers"
                    )));
                }
                _ => return Poll::Pending,
            }
        }
    });
    ended.await?;
    drop(run);
    // The plugin need not have awaited its last sends.
    poll_fn(|context| match transfers.watch(context) {
        (0, _) => Poll::Ready(()),
        _ => Poll::Pending,
    })
    .await;
    lock(&transfers.open)
        .transfers
        .values()
        .try_for_each(|it| it.operation.outcome().map(drop))?;
    match output.filter(|_| direct_output.is_none()) {
        Some(output) => Data::of(&mut spare).copy_to(output),
        None => Ok(()),
    }
}

/// The host's side of one call.
struct Transfers<'a> {
    comm: &'a Comm<'a>,
    /// It outlasts the transfers and does not change, so sends need no copy of it.
    input: &'a [u8],
    op: Option<PackedOp<'a>>,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    transfers: BTreeMap<u64, Box<Transfer>>,
    last_number: u64,
    /// How many the plugin has seen end.
    finished: usize,
}

struct Transfer {
    operation: Operation,
    /// The copy that is sent, or the room for what is received.
    bytes: Vec<u8>,
    is_receive: bool,
    /// The engine points here, so not even a `&mut` is the only way in.
    _aliased: PhantomPinned,
}

/// The number of a send that has left at once.
const SENT: u64 = 0;

impl Transfers<'_> {
    /// Keeps a transfer in place from `start` until it has ended.
    fn open(
        &self,
        bytes: Vec<u8>,
        is_receive: bool,
        start: impl FnOnce(&Operation, *mut u8),
    ) -> u64 {
        let open = &mut *lock(&self.open);
        open.last_number += 1;
        let transfer = open
            .transfers
            .entry(open.last_number)
            .or_insert(Box::new(Transfer {
                operation: Operation::new(),
                bytes,
                is_receive,
                _aliased: PhantomPinned,
            }));
        start(&transfer.operation, transfer.bytes.as_mut_ptr());
        open.last_number
    }

    fn count_ended(&self) -> usize {
        let open = lock(&self.open);
        open.finished
            + open
                .transfers
                .values()
                .filter(|it| it.operation.is_done())
                .count()
    }

    /// Has the task woken by each transfer that is under way. Gives how many are, and how many have ended.
    fn watch(&self, context: &mut Context<'_>) -> (usize, usize) {
        let open = lock(&self.open);
        let polls = (open.transfers.values())
            .map(|it| self.comm.engine.poll_operation(&it.operation, context));
        let under_way = polls.filter(Poll::is_pending).count();
        (under_way, open.finished + open.transfers.len() - under_way)
    }
}

impl Services for Transfers<'_> {
    fn send(&self, to: usize, bytes: &[u8]) -> mica_framework::Result<u64> {
        let (engine, envelope) = (self.comm.engine, self.comm.envelope_to(to));
        if engine.try_send(envelope, bytes) {
            return Ok(SENT);
        }
        let (given, input) = (addresses(bytes), addresses(self.input));
        let lasts = input.start <= given.start && given.end <= input.end;
        let copy = if lasts { Vec::new() } else { bytes.to_vec() };
        Ok(self.open(copy, false, |operation, copy| {
            let start = if lasts {
                bytes.as_ptr().cast_mut()
            } else {
                copy
            };
            let buffer = mica_engine::Buffer::contiguous(start, bytes.len());
            // SAFETY: the copy or the input is kept until the drop has seen the operation end.
            unsafe { engine.start_send(operation, envelope, buffer, SendMode::Standard) };
        }))
    }

    fn receive(&self, from: usize, len: usize) -> mica_framework::Result<u64> {
        let (engine, envelope) = (self.comm.engine, self.comm.envelope_from(from));
        Ok(self.open(vec![0; len], true, |operation, room| {
            // SAFETY: as for a send.
            unsafe {
                engine.start_receive(
                    operation,
                    envelope,
                    mica_engine::Buffer::contiguous(room, len),
                )
            };
        }))
    }

    fn finish(&self, number: u64, into: &mut [u8]) -> Option<mica_framework::Result<()>> {
        let mut open = lock(&self.open);
        match open.transfers.get(&number) {
            None => return Some(Ok(())),
            Some(transfer) if !transfer.operation.is_done() => return None,
            Some(_) => open.finished += 1,
        }
        let transfer = open.transfers.remove(&number)?;
        Some(transfer.operation.outcome().and_then(|status| {
            match status.len {
                _ if !transfer.is_receive => {}
                len if len == into.len() => into.copy_from_slice(&transfer.bytes),
                len => return Err(mica_framework::Error::failed(wrong_length(len, into.len()))),
            }
            Ok(())
        }))
    }

    fn item_size(&self) -> usize {
        self.op.map_or(1, PackedOp::unit)
    }

    fn combine(&self, left: &[u8], right: &mut [u8]) -> mica_framework::Result<()> {
        let op =
            (self.op).ok_or_else(|| mica_framework::Error::invalid("the call is no reduction"))?;
        // SAFETY: the left operand is valid, and is only read.
        let left = unsafe { Data::new(Buffer::bytes(left.as_ptr(), left.len())) };
        let right = Data::of(right);
        op.combine(left, right, right)
            .map_err(mica_framework::Error::failed)
    }
}

/// Transfers are still under way here only after an error.
impl Drop for Transfers<'_> {
    fn drop(&mut self) {
        let open = std::mem::take(&mut lock(&self.open).transfers);
        for transfer in open.values().filter(|it| !it.operation.is_done()) {
            abandon(self.comm.engine, &transfer.operation);
        }
    }
}
