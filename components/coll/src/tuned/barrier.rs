//! The barrier algorithms: linear and dissemination.

use mica_datatype::Result;
use mica_datatype::data::Data;

use super::bcast;
use crate::comm::Comm;
use crate::params::Barrier as Algorithm;
use crate::reduction::doublings;

pub async fn run(comm: &Comm<'_>) -> Result<()> {
    match comm.tuned().barrier {
        Algorithm::Linear => linear(comm).await,
        Algorithm::Auto if comm.is_oversubscribed() => linear(comm).await,
        _ => dissemination(comm).await,
    }
}

/// After each round a rank has heard, at first or second hand, from twice as many.
async fn dissemination(comm: &Comm<'_>) -> Result<()> {
    let signal = Data::nothing();
    for distance in doublings(comm.size) {
        let (to, from) = (
            comm.after(comm.rank, distance),
            comm.before(comm.rank, distance),
        );
        comm.exchange((signal, to), (signal, from)).await?;
    }
    Ok(())
}

/// All report to rank 0, which then lets them go.
async fn linear(comm: &Comm<'_>) -> Result<()> {
    let signal = Data::nothing();
    if comm.rank == 0 {
        for rank in comm.others() {
            comm.receive(signal, rank).await?;
        }
    } else {
        comm.send(signal, 0).await?;
    }
    bcast::linear(comm, signal, 0).await
}
