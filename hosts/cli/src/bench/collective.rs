//! `--collective`: all ranks time one collective. Roots take turns, so that none runs ahead.
//!
//! Every batch has new contents, and what it leaves in the receive buffer is checked off the clock.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mica::{Communicator, Op, Rank};

use super::measure::{BATCHES, carried_by};
use super::plan::{Collective, Plan, Sample};

/// Enough for coll `sm` to set up its segment, and to touch all of its buffers.
const WARM_UP_CALLS: u64 = 24;

/// Measures each size, and on rank 0 hands its sample to `each`.
pub fn all(
    world: &Communicator,
    collective: Collective,
    plan: &Plan,
    mut each: impl FnMut(Sample) -> Result<()>,
) -> Result<()> {
    for &bytes in &plan.sizes {
        let mut trial = Trial::new(world, collective, bytes / size_of::<u64>());
        trial.batch(WARM_UP_CALLS)?;
        let before = world.counters();
        trial.calls(world.size() as u64)?;
        let (mut components, mut protocols) = carried_by(&before, &world.counters());
        if components.is_empty() && world.size() > 1 {
            (components, protocols) = (vec!["coll sm".into()], vec!["no messages".into()]);
        }
        let (mut seconds, mut calls) = (Vec::new(), 1);
        while seconds.len() < BATCHES as usize {
            match trial.batch(calls)? {
                took if took * 3 / 2 < plan.time / BATCHES => calls *= 2,
                took => seconds.push(took.as_secs_f64() / calls as f64),
            }
        }
        seconds.sort_by(f64::total_cmp);
        let median = seconds[seconds.len() / 2];
        if world.rank() == 0 {
            each(Sample {
                bytes,
                latency_us: median * 1e6,
                bandwidth_mb_per_s: bytes as f64 / median / 1e6,
                components,
                protocols,
            })?;
        }
    }
    Ok(())
}

/// One rank's buffers for one size.
struct Trial<'a> {
    world: &'a Communicator,
    collective: Collective,
    /// The words in one rank's block.
    block: usize,
    input: Vec<u64>,
    output: Vec<u64>,
    root: Rank,
    /// Each rank's input is its rank plus this, which every batch raises.
    stamp: u64,
}

impl<'a> Trial<'a> {
    fn new(world: &'a Communicator, collective: Collective, block: usize) -> Self {
        let all = block * world.size() as usize;
        let (input, output) = match collective {
            Collective::Scatter | Collective::ReduceScatter => (all, block),
            Collective::Gather | Collective::Allgather => (block, all),
            Collective::Alltoall => (all, all),
            _ => (block, block),
        };
        Self {
            world,
            collective,
            block,
            input: vec![0; input],
            output: vec![0; output],
            root: 0,
            stamp: 0,
        }
    }

    /// The time that the slowest rank takes.
    fn batch(&mut self, calls: u64) -> Result<Duration> {
        self.stamp += self.world.size() as u64;
        self.input.fill(self.stamp + self.world.rank() as u64);
        self.world.barrier()?;
        let start = Instant::now();
        self.calls(calls)?;
        let mut nanoseconds = start.elapsed().as_nanos() as u64;
        self.world.all_reduce_in_place(&mut nanoseconds, &Op::MAX)?;
        let mut words = self.output.iter().enumerate();
        ensure!(
            words.all(|(index, &word)| self.expected(index).is_none_or(|it| it == word)),
            "a collective on {} bytes gave a wrong result; test its component with `mica plugin check`",
            size_of::<u64>() * self.block
        );
        Ok(Duration::from_nanos(nanoseconds))
    }

    fn calls(&mut self, calls: u64) -> mica::Result<()> {
        let Self {
            world,
            input,
            output,
            ..
        } = self;
        for _ in 0..calls {
            self.root = (self.root + 1) % world.size();
            let (root, is_root) = (world.process_at_rank(self.root), world.rank() == self.root);
            match self.collective {
                Collective::Barrier => world.barrier(),
                Collective::Bcast if is_root => root.broadcast_into(input),
                Collective::Bcast => root.broadcast_into(output),
                Collective::Reduce if is_root => root.reduce_into_root(input, output, &Op::SUM),
                Collective::Reduce => root.reduce_into(input, &Op::SUM),
                Collective::Allreduce => world.all_reduce_into(input, output, &Op::SUM),
                Collective::ReduceScatter => {
                    world.reduce_scatter_block_into(input, output, &Op::SUM)
                }
                Collective::Scan => world.scan_into(input, output, &Op::SUM),
                Collective::Gather if is_root => root.gather_into_root(input, output),
                Collective::Gather => root.gather_into(input),
                Collective::Scatter if is_root => root.scatter_into_root(input, output),
                Collective::Scatter => root.scatter_into(output),
                Collective::Allgather => world.all_gather_into(input, output),
                Collective::Alltoall => world.all_to_all_into(input, output),
            }?;
        }
        Ok(())
    }

    /// A word of the output after the last call, if that wrote it.
    fn expected(&self, index: usize) -> Option<u64> {
        let (rank, is_root) = (self.world.rank() as u64, self.world.rank() == self.root);
        let sum = |ranks: u64| Some(ranks * self.stamp + ranks * (ranks - 1) / 2);
        match self.collective {
            Collective::Barrier => None,
            Collective::Bcast if is_root => None,
            Collective::Reduce | Collective::Gather if !is_root => None,
            Collective::Bcast | Collective::Scatter => Some(self.stamp + self.root as u64),
            Collective::Scan => sum(rank + 1),
            Collective::Reduce | Collective::Allreduce | Collective::ReduceScatter => {
                sum(self.world.size() as u64)
            }
            Collective::Gather | Collective::Allgather | Collective::Alltoall => {
                Some(self.stamp + (index / self.block) as u64)
            }
        }
    }
}
