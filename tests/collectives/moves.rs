//! The collectives that only move data.

use mica::{Communicator, Datatype, Equivalence, Rank, Result, View};

use super::common::{roots, value, values};

pub fn check(comm: &Communicator, count: usize) -> Result<()> {
    broadcast(comm, count)?;
    let even = vec![count; comm.size() as usize];
    let varying: Vec<usize> = (0..even.len()).map(|rank| count * (rank % 3)).collect();
    for counts in [None, Some(&varying[..])] {
        let lengths = counts.unwrap_or(&even);
        let own = values(comm.rank(), lengths[comm.rank() as usize]);
        let all: Vec<u64> = (0..)
            .zip(lengths)
            .flat_map(|(rank, &length)| values(rank, length))
            .collect();
        all_gather(comm, &own, &all, counts)?;
        for root in roots(comm) {
            gather_and_scatter(comm, root, &own, &all, counts)?;
        }
    }
    all_to_all(comm, count)
}

/// The odd ranks keep the data in every other word.
pub fn broadcast(comm: &Communicator, count: usize) -> Result<()> {
    let step = 1 + comm.rank() as usize % 2;
    let layout = Datatype::vector(count, 1, step as isize, u64::datatype())?;
    for root in roots(comm) {
        let word = |at: usize| {
            if at.is_multiple_of(step) {
                value(root, at / step)
            } else {
                0
            }
        };
        let expected: Vec<u64> = (0..count * step).map(word).collect();
        let mut data = if comm.rank() == root {
            expected.clone()
        } else {
            vec![0; expected.len()]
        };
        comm.process_at_rank(root)
            .broadcast_into(&mut View::new_mut(&mut data, 1, &layout)?)?;
        assert!(data == expected, "broadcast of {count} from {root}");
    }
    Ok(())
}

fn all_gather(
    comm: &Communicator,
    own: &[u64],
    all: &[u64],
    counts: Option<&[usize]>,
) -> Result<()> {
    let mut got = vec![0; all.len()];
    match counts {
        Some(counts) => comm.all_gather_varcount_into(own, &mut got, counts)?,
        None => {
            got[own.len() * comm.rank() as usize..][..own.len()].copy_from_slice(own);
            comm.all_gather_in_place(&mut got)?;
            assert!(got == all, "allgather of {} in place", own.len());
            got.fill(0);
            comm.all_gather_into(own, &mut got)?;
        }
    }
    assert!(got == all, "allgather of {} by {counts:?}", own.len());
    Ok(())
}

fn gather_and_scatter(
    comm: &Communicator,
    root: Rank,
    own: &[u64],
    all: &[u64],
    counts: Option<&[usize]>,
) -> Result<()> {
    let (at_root, root) = (comm.rank() == root, comm.process_at_rank(root));
    let (mut gathered, mut scattered) = (vec![0; all.len()], vec![0; own.len()]);
    match (at_root, counts) {
        (true, None) => {
            root.gather_into_root(own, &mut gathered)?;
            root.scatter_into_root(all, &mut scattered)?;
        }
        (true, Some(counts)) => {
            root.gather_varcount_into_root(own, &mut gathered, counts)?;
            root.scatter_varcount_into_root(all, &mut scattered, counts)?;
        }
        (false, None) => root
            .gather_into(own)
            .and(root.scatter_into(&mut scattered))?,
        (false, Some(_)) => root
            .gather_varcount_into(own)
            .and(root.scatter_varcount_into(&mut scattered))?,
    }
    assert!(
        !at_root || gathered == all,
        "gather of {} by {counts:?}",
        own.len()
    );
    assert!(scattered == own, "scatter of {} by {counts:?}", own.len());
    Ok(())
}

fn all_to_all(comm: &Communicator, count: usize) -> Result<()> {
    let (me, size) = (comm.rank(), comm.size());
    let blocks = |length: &dyn Fn(Rank, Rank) -> usize| {
        let block = |from, to| values(from * size + to, length(from, to));
        let outgoing: Vec<_> = (0..size).map(|to| block(me, to)).collect();
        (
            outgoing,
            Vec::from_iter((0..size).map(|from| block(from, me))),
        )
    };
    let (outgoing, incoming) = blocks(&|_, _| count);
    let (mut send, expected) = (outgoing.concat(), incoming.concat());
    let mut got = vec![0; expected.len()];
    comm.all_to_all_into(&send, &mut got)?;
    comm.all_to_all_in_place(&mut send)?;
    assert!(got == expected && send == expected, "alltoall of {count}");

    let (outgoing, incoming) = blocks(&|from, to| count * ((from + 2 * to) as usize % 3));
    let lengths = |blocks: &[Vec<u64>]| Vec::from_iter(blocks.iter().map(Vec::len));
    let mut got = vec![0; incoming.concat().len()];
    comm.all_to_all_varcount_into(
        &outgoing.concat(),
        &mut got,
        &lengths(&outgoing),
        &lengths(&incoming),
    )?;
    assert!(got == incoming.concat(), "alltoallv of {count}");
    Ok(())
}
