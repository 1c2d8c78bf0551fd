//! The collectives that combine data.

use std::ops::Range;

use mica::collective::{ReduceScatter, Scan};
use mica::raw::Buffer;
use mica::{Communicator, Datatype, Equivalence, Op, Rank, Result, View};

use super::common::{roots, value, values};

/// Composes the maps `x -> a * x + b` in the words' halves, which is associative but does not commute.
fn compose(first: u64, second: u64) -> u64 {
    let factor = (second >> 32) as u32 | 1;
    let scale = ((first >> 32) as u32 | 1).wrapping_mul(factor);
    let shift = (first as u32)
        .wrapping_mul(factor)
        .wrapping_add(second as u32);
    u64::from(scale) << 32 | u64::from(shift)
}

/// An input with bits in both halves.
fn input(rank: Rank, index: usize) -> u64 {
    value(rank, index) << 32 | value(rank, index)
}

struct Case<'c> {
    comm: &'c Communicator,
    op: Op,
    rule: fn(u64, u64) -> u64,
}

pub fn check(comm: &Communicator, count: usize) -> Result<()> {
    let sum = Case {
        comm,
        op: Op::SUM,
        rule: u64::wrapping_add,
    };
    for case in [
        sum,
        Case {
            comm,
            op: Op::new(false, compose),
            rule: compose,
        },
    ] {
        case.reduce(count)?;
        case.scan(count)?;
        case.reduce_scatter(count)?;
    }
    sum_with_gaps(comm, count)
}

/// Only reduce and allreduce, which need far less memory and time than the others.
pub fn check_reduce(comm: &Communicator, count: usize) -> Result<()> {
    Case {
        comm,
        op: Op::SUM,
        rule: u64::wrapping_add,
    }
    .reduce(count)
}

impl Case<'_> {
    fn own(&self, count: usize) -> Vec<u64> {
        (0..count)
            .map(|index| input(self.comm.rank(), index))
            .collect()
    }

    /// The combination of the first `ranks` ranks' inputs.
    fn expected(&self, ranks: Rank, items: Range<usize>) -> Vec<u64> {
        items
            .filter_map(|index| (0..ranks).map(|rank| input(rank, index)).reduce(self.rule))
            .collect()
    }

    /// Returns this rank's input, and the result.
    fn all_reduce(&self, count: usize) -> Result<(Vec<u64>, Vec<u64>)> {
        let Self { comm, op, .. } = self;
        let (own, expected) = (self.own(count), self.expected(comm.size(), 0..count));
        let (mut got, mut in_place) = (vec![0; count], own.clone());
        comm.all_reduce_into(&own, &mut got, op)?;
        comm.all_reduce_in_place(&mut in_place, op)?;
        assert!(
            got == expected && in_place == expected,
            "allreduce of {count} by {op:?}"
        );
        Ok((own, expected))
    }

    fn reduce(&self, count: usize) -> Result<()> {
        let Self { comm, op, .. } = self;
        let (own, expected) = self.all_reduce(count)?;
        for root in roots(comm) {
            let (mut got, mut in_place) = (vec![0; count], own.clone());
            let process = comm.process_at_rank(root);
            process.reduce_in_place(&mut in_place, op)?;
            if comm.rank() == root {
                process.reduce_into_root(&own, &mut got, op)?;
                assert!(
                    got == expected && in_place == expected,
                    "reduce of {count} by {op:?} to {root}"
                );
            } else {
                process.reduce_into(&own, op)?;
                assert!(in_place == own, "only the root's data changes");
            }
        }
        Ok(())
    }

    fn scan(&self, count: usize) -> Result<()> {
        let Self { comm, op, .. } = self;
        for exclusive in [false, true] {
            let own = self.own(count);
            let (mut got, mut in_place) = (own.clone(), own.clone());
            match exclusive {
                true => comm.exclusive_scan_into(&own, &mut got, op)?,
                false => comm.scan_into(&own, &mut got, op)?,
            }
            let receive = Buffer::new(in_place.as_mut_ptr(), count, u64::datatype()).into();
            // SAFETY: the vector has `count` items.
            unsafe {
                comm.run(&Scan {
                    send: None,
                    receive,
                    op: op.clone(),
                    exclusive,
                })
            }?;
            let expected = self.expected((comm.rank() + Rank::from(!exclusive)).max(1), 0..count);
            assert!(
                got == expected && in_place == expected,
                "scan of {count} by {op:?}, {exclusive}"
            );
        }
        Ok(())
    }

    fn reduce_scatter(&self, count: usize) -> Result<()> {
        let Self { comm, op, .. } = self;
        let (me, size) = (comm.rank() as usize, comm.size() as usize);
        let mut got = vec![0; count];
        comm.reduce_scatter_block_into(&self.own(count * size), &mut got, op)?;
        let expected = self.expected(comm.size(), me * count..(me + 1) * count);
        assert!(
            got == expected,
            "reduce-scatter of blocks of {count} by {op:?}"
        );

        let counts: Vec<usize> = (0..size).map(|rank| count * ((rank + 1) % 3) / 2).collect();
        let (start, mut own) = (counts[..me].iter().sum(), self.own(counts.iter().sum()));
        let expected = self.expected(comm.size(), start..start + counts[me]);
        let mut got = vec![0; counts[me]];
        comm.reduce_scatter_into(&own, &mut got, &counts, op)?;
        let receive = Buffer::new(own.as_mut_ptr(), counts[me], u64::datatype()).into();
        // SAFETY: the vector has all blocks.
        unsafe {
            comm.run(&ReduceScatter {
                send: None,
                receive,
                counts: Some(counts),
                op: op.clone(),
            })
        }?;
        assert!(
            got == expected && own.starts_with(&expected),
            "reduce-scatter of {count} by {op:?}"
        );
        Ok(())
    }
}

fn sum_with_gaps(comm: &Communicator, count: usize) -> Result<()> {
    let every_other = Datatype::resized(0, 16, u64::datatype())?;
    let mut data = values(comm.rank(), count);
    comm.all_reduce_in_place(
        &mut View::new_mut(&mut data, count / 2, &every_other)?,
        &Op::SUM,
    )?;
    let expected = |index: usize| match index.is_multiple_of(2) && index + 1 < count {
        true => (0..comm.size()).map(|rank| value(rank, index)).sum(),
        false => value(comm.rank(), index),
    };
    assert!(
        data.into_iter().eq((0..count).map(expected)),
        "allreduce of {count} with gaps"
    );
    Ok(())
}

/// Sums whose last bits depend on the order of the additions, as part of short and long arrays.
pub fn print_inexact_sum(comm: &Communicator) -> Result<()> {
    let terms: [f64; 16] =
        std::array::from_fn(|index| (value(comm.rank(), index) as f64).sin() * 1e3);
    let mut sums = terms;
    comm.all_reduce_in_place(&mut sums, &Op::SUM)?;
    for copies in [1, 70, 5000] {
        let (mut everywhere, mut at_root) = (vec![terms; copies], vec![terms; copies]);
        comm.all_reduce_in_place(&mut everywhere, &Op::SUM)?;
        comm.process_at_rank(3)
            .reduce_in_place(&mut at_root, &Op::SUM)?;
        assert!(everywhere.iter().all(|copy| *copy == sums));
        assert!(comm.rank() != 3 || at_root == everywhere);
    }
    let mut block = [0.0; 16];
    comm.reduce_scatter_block_into(&vec![terms; comm.size() as usize], &mut block, &Op::SUM)?;
    assert_eq!(block, sums);
    println!("sums: {sums:?}");
    Ok(())
}
