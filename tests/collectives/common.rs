//! What the tests of collectives share.

use mica::{Communicator, Rank, Result, Settings};

use crate::support::{Run, job};

/// Runs `check` in a rank of a job.
pub fn in_world(check: impl FnOnce(&Communicator) -> Result<()>) {
    mica::run(&Settings::default(), check).unwrap();
}

/// What `rank` contributes at `index`: different everywhere, and cheap to compute again.
pub fn value(rank: Rank, index: usize) -> u64 {
    (rank as u64 + 1) * 1_000_003 + index as u64 * (2 * rank as u64 + 7)
}

pub fn values(rank: Rank, count: usize) -> Vec<u64> {
    (0..count).map(|index| value(rank, index)).collect()
}

/// The first, a middle and the last rank.
pub fn roots(comm: &Communicator) -> Vec<Rank> {
    let mut roots = vec![0, comm.size() / 2, comm.size() - 1];
    roots.dedup();
    roots
}

pub fn on_one_host(ranks: usize, oversubscribed: &str, counts: &str) -> Run {
    job(ranks)
        .mca("mpi_oversubscribed", oversubscribed)
        .env("COUNTS", counts)
}

/// The same, with only coll `tuned`.
pub fn by_messages(ranks: usize, oversubscribed: &str, counts: &str) -> Run {
    on_one_host(ranks, oversubscribed, counts).mca("coll", "tuned")
}

pub fn messages_sent(comm: &Communicator) -> u64 {
    let counters = comm.counters().into_iter();
    let of_btls =
        counters.filter(|it| it.peer != mica_framework::PeerId::ANY && it.component() != "coll sm");
    of_btls.map(|it| it.messages).sum()
}

/// The first call sets the segment up.
pub fn from_the_start(run: Run) -> Run {
    run.mca("coll_sm_setup_after", "0")
}
