//! `MPI_Alltoall`, `MPI_Alltoallv` and `MPI_Alltoallw`.

use super::batch::Batch;
use super::data::{Data, Parts, Scratch};
use super::gather::waves;
use super::team::{Team, doublings};
use super::{Blocks, Collective, check_in_place, starts_of};
use crate::raw::Buffer;
use crate::{Communicator, Result};

/// Above this many members, tiny blocks travel in bundles; above more if the members are crowded.
const DIRECT_MEMBERS: usize = 16;
const CROWDED_DIRECT_MEMBERS: usize = 64;
/// Up to this many bytes in a block, moving it several times costs less than a message of its own.
const BUNDLED_BYTES: usize = 256;
/// The most that is copied at a time to swap blocks in place.
const SWAPPED_BYTES: usize = 512 << 10;

/// Each process sends one block to every process, and receives one from each.
#[derive(Clone, Debug)]
pub struct AllToAll {
    /// The blocks to send; `None` takes them from `receive`.
    pub send: Option<Blocks>,
    /// Where the blocks go. It is [even](Blocks::even) at all processes or at none.
    pub receive: Blocks,
}

impl Collective for AllToAll {
    #[inline(always)]
    fn check(&self, comm: &Communicator) -> Result<()> {
        check_in_place(comm, &self.send)?;
        let peers = comm.peer_count() as usize;
        self.send
            .iter()
            .try_for_each(|send| send.check("sendbuf", peers))?;
        self.receive.check("recvbuf", peers)
    }

    async unsafe fn perform(&self, team: &Team<'_>) -> Result<()> {
        // SAFETY: passed on from the caller.
        let incoming = unsafe { self.receive.parts(team.size) };
        // SAFETY: as above.
        let outgoing = self
            .send
            .as_ref()
            .map(|send| unsafe { send.parts(team.size) });
        if team.size > DIRECT_MEMBERS
            && !team.comm.is_inter()
            && (team.size > CROWDED_DIRECT_MEMBERS || !team.is_oversubscribed())
            && let Some(bytes @ 1..=BUNDLED_BYTES) = incoming.even_size()
        {
            return bruck(team, outgoing.unwrap_or(incoming), incoming, bytes).await;
        }
        let is_aliased = |send: &Blocks| send.shares_a_block(&self.receive, team.size);
        match outgoing {
            Some(outgoing) if self.send.as_ref().is_some_and(is_aliased) => {
                Box::pin(from_copy(team, outgoing, incoming)).await
            }
            Some(outgoing) => {
                direct(&team.lenient(), &|member| outgoing.get(member), incoming).await
            }
            None => swap(team, incoming).await,
        }
    }
}

/// For one buffer that was passed as both. It cannot swap in place, as others may have passed two.
async fn from_copy(team: &Team<'_>, outgoing: Parts<'_>, incoming: Parts<'_>) -> Result<()> {
    let starts = starts_of((0..team.size).map(|member| outgoing.get(member).size()));
    let mut scratch = Scratch::new();
    let all = scratch.bytes(starts[team.size])?;
    outgoing.pack(0..team.size, all)?;
    let copies = Parts::Ranges {
        all,
        unit: 1,
        starts: &starts,
    };
    direct(&team.lenient(), &|member| copies.get(member), incoming).await
}

/// One message for each block that is not empty.
pub(super) async fn direct<'a>(
    team: &Team<'_>,
    outgoing: &(impl Fn(usize) -> Data<'a> + Sync),
    incoming: Parts<'_>,
) -> Result<()> {
    if team.comm.is_inter() {
        // The groups may differ in size, so there is no common order of waves.
        let mut batch: Batch = Batch::new(team);
        for member in 0..team.size {
            batch.receive(incoming.get(member), member);
            batch.send(outgoing(member), member);
        }
        return batch.finish().await;
    }
    let mut result = Ok(());
    for wave in waves(team.size) {
        let distances = wave.start.max(1)..wave.end;
        let mut batch: Batch = Batch::new(team);
        for to in distances
            .clone()
            .map(|distance| team.after(team.rank, distance))
        {
            let block = outgoing(to);
            if block.size() > 0 {
                batch.send(block, to);
            }
        }
        for from in distances.map(|distance| team.before(team.rank, distance)) {
            let block = incoming.get(from);
            if block.size() > 0 {
                batch.receive(block, from);
            }
        }
        if wave.start == 0 {
            result = outgoing(team.rank).copy_to(incoming.get(team.rank));
        }
        result = result.and(batch.finish().await);
    }
    result
}

/// In place: in each round the members whose numbers have the same sum swap their blocks.
async fn swap(team: &Team<'_>, parts: Parts<'_>) -> Result<()> {
    let mut scratch = Scratch::new();
    for partner in (0..team.size).map(|sum| team.before(sum, team.rank)) {
        let block = parts.get(partner);
        if partner == team.rank || block.size() == 0 {
            continue;
        }
        if block.size() <= SWAPPED_BYTES {
            let copy = scratch.bytes(block.size())?;
            block.copy_to(copy)?;
            team.exchange((copy, partner), (block, partner)).await?;
        } else {
            swap_in_pieces(team, block, partner).await?;
        }
    }
    Ok(())
}

async fn swap_in_pieces(team: &Team<'_>, block: Data<'_>, partner: usize) -> Result<()> {
    let mut rooms = [vec![0; SWAPPED_BYTES], vec![0; SWAPPED_BYTES]];
    for offset in (0..block.size()).step_by(SWAPPED_BYTES) {
        let len = SWAPPED_BYTES.min(block.size() - offset);
        let [leaving, arriving] = rooms.each_mut().map(|room| &mut room[..len]);
        block.read(offset, leaving);
        // SAFETY: both rooms outlast the exchange, and nothing else touches them meanwhile.
        let [outgoing, incoming] = [&mut *leaving, &mut *arriving]
            .map(|room| unsafe { Data::new(Buffer::bytes(room.as_mut_ptr(), len)) });
        team.exchange((outgoing, partner), (incoming, partner))
            .await?;
        block.write(offset, arriving);
    }
    Ok(())
}

/// A block makes one hop for each bit in the distance that it has to go, bundled with all others
/// that make the same hop.
async fn bruck(
    team: &Team<'_>,
    outgoing: Parts<'_>,
    incoming: Parts<'_>,
    bytes: usize,
) -> Result<()> {
    let mut scratch = Scratch::new();
    let (whole, half) = (team.size * bytes, team.size / 2 * bytes);
    let room = scratch.bytes(whole + 2 * half)?;
    let all = room.items(0..whole);
    let by_distance = Parts::Even { all, each: bytes };
    outgoing.pack(team.round_from(team.rank), all)?;
    for hop in doublings(team.size) {
        let hopping = || (0..team.size).filter(move |distance| distance & hop != 0);
        let bundle = |start| room.items(start..start + hopping().count() * bytes);
        let (leaving, arriving) = (bundle(whole), bundle(whole + half));
        by_distance.pack(hopping(), leaving)?;
        let (to, from) = (team.after(team.rank, hop), team.before(team.rank, hop));
        team.exchange((leaving, to), (arriving, from)).await?;
        by_distance.unpack(hopping(), arriving)?;
    }
    incoming.unpack(
        (0..team.size).map(|distance| team.before(team.rank, distance)),
        all,
    )
}
