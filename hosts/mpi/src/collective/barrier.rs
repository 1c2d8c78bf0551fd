//! `MPI_Barrier`.

use super::batch::Batch;
use super::data::Data;
use super::team::{Team, doublings};
use super::{Collective, broadcast};
use crate::{Communicator, Result};

/// Ends at no process before all have begun it.
#[derive(Clone, Copy, Debug)]
pub struct Barrier;

impl Collective for Barrier {
    fn check(&self, _: &Communicator) -> Result<()> {
        Ok(())
    }

    async unsafe fn perform(&self, team: &Team<'_>) -> Result<()> {
        if team.comm.is_inter() {
            let local = team.local();
            through_leaders(&local, (local.rank == 0).then_some(team)).await
        } else if let Some(hosts) = team.hosts() {
            let levels = team.levels(hosts, 0);
            through_leaders(&levels.host, levels.leaders.as_ref()).await
        } else {
            on_one_level(team).await
        }
    }
}

/// A barrier that takes no notice of hosts.
pub(super) async fn on_one_level(team: &Team<'_>) -> Result<()> {
    match team.is_oversubscribed() {
        true => through_leaders(team, None).await,
        false => disseminate(team).await,
    }
}

/// After each round a member has heard, at first or second hand, from twice as many.
async fn disseminate(team: &Team<'_>) -> Result<()> {
    for distance in doublings(team.size) {
        let mut batch = Batch::<2>::new(team);
        batch.send(Data::nothing(), team.after(team.rank, distance));
        batch.receive(Data::nothing(), team.before(team.rank, distance));
        batch.finish().await?;
    }
    Ok(())
}

/// All of `group` report to its first member, which meets the other `leaders` and then lets them go.
async fn through_leaders(group: &Team<'_>, leaders: Option<&Team<'_>>) -> Result<()> {
    let signal = Data::nothing();
    if group.rank == 0 {
        for member in group.others() {
            group.receive(signal, member).await?;
        }
    } else {
        group.send(signal, 0).await?;
    }
    match leaders {
        Some(inter) if inter.comm.is_inter() => inter.exchange((signal, 0), (signal, 0)).await?,
        Some(leaders) => disseminate(leaders).await?,
        None => {}
    }
    broadcast::whole(group, signal, 0).await
}
