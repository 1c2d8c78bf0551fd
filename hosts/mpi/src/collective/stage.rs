//! Allreduces through memory that all ranks of one host map.
//!
//! Each member lays its input out on the *stage*, cut into one share for each. It then combines its
//! own share of everyone's input straight from there, and lays out the result for all to fetch. No
//! byte is copied only to be read again, and messages serve only as barriers.
//!
//! Where ranks take turns on few cores, short data goes there too, and the last to arrive combines it.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::AcqRel, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock, PoisonError};

use mica_framework::{Copier, SharedMemory, WriteRegion};

use super::barrier;
use super::data::{Data, Scratch};
use super::team::Team;
use super::tree::Reduction;
use crate::raw::Buffer;
use crate::{Communicator, Op, Result};

/// Shorter reductions would spend more on the barriers than they save.
const FEWEST_BYTES: usize = 32 << 10;
/// Setting up takes about a millisecond, which a communicator for a few calls would not repay.
/// It waits for this many short calls, or for two long ones.
const CALLS_BEFORE_SETTING_UP: u32 = 128;
/// What a member lays out between two barriers. It has room for two such pieces.
const PIECE_BYTES: usize = 512 << 10;
/// A result should still be in the cache when it is laid out.
const LARGEST_SHARE_BYTES: usize = 64 << 10;
const SMALLEST_SHARE_BYTES: usize = 1 << 10;
/// With its own part of each, a process spends at most 16 MiB.
const MOST_STAGES: u32 = 16;
/// Two cache lines, as they are fetched in pairs.
const LINE: usize = 128;

/// A communicator's stage, which is made when it has shown that it needs one.
#[derive(Default)]
pub(super) struct LazyStage {
    calls: AtomicU32,
    /// `None` if some member could not have one.
    stage: OnceLock<Option<Stage>>,
}

pub(super) struct Stage {
    /// Each member's part, a line in which each says how it cuts its data, and one to count arrivals.
    memory: SharedMemory,
    own_part: Mutex<(WriteRegion, Copier)>,
    members: usize,
    share_bytes: usize,
    _permit: Permit,
}

/// The right to one of this process's [`MOST_STAGES`].
struct Permit;

static STAGES: AtomicU32 = AtomicU32::new(0);

impl Permit {
    fn take() -> Option<Self> {
        let one_more = |count| (count < MOST_STAGES).then_some(count + 1);
        STAGES.fetch_update(Relaxed, Relaxed, one_more).ok()?;
        Some(Self)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        STAGES.fetch_sub(1, Relaxed);
    }
}

impl Stage {
    /// The stage for this reduction, if it should try one. All members give the same answer.
    #[inline(always)]
    pub fn suiting<'c>(team: &Team<'c>, reduction: &Reduction) -> Option<&'c Self> {
        let fewest = FEWEST_BYTES.max(team.size * SMALLEST_SHARE_BYTES);
        let suits = reduction.input.size() >= fewest && team.may_share_memory();
        suits.then(|| Self::of(team.comm, CALLS_BEFORE_SETTING_UP / 2))?
    }

    /// The same for [`all_reduce_short`](Self::all_reduce_short). A predefined operation works on
    /// packed bytes, so the members' datatypes do not matter.
    #[inline(always)]
    pub fn suiting_short<'c>(team: &Team<'c>, reduction: &Reduction, op: &Op) -> Option<&'c Self> {
        let suits = team.is_crowded()
            && reduction.input.size() <= SMALLEST_SHARE_BYTES
            && op.builtin().is_some()
            && team.may_share_memory();
        suits.then(|| Self::of(team.comm, 1))?
    }

    fn of(comm: &Communicator, weight: u32) -> Option<&Self> {
        let LazyStage { calls, stage } = &comm.collective_state().stage;
        if stage.get().is_none() && calls.fetch_add(weight, Relaxed) < CALLS_BEFORE_SETTING_UP {
            return None;
        }
        let set_up = || {
            // Setting up makes a few short allreduces itself, which must not get this far.
            calls.store(0, Relaxed);
            Self::set_up(comm)
        };
        stage.get_or_init(set_up).as_ref()
    }

    /// Collective. It fails at all members or at none, and messages serve as well then.
    fn set_up(comm: &Communicator) -> Option<Self> {
        let members = comm.size() as usize;
        let share_bytes = (PIECE_BYTES / members).min(LARGEST_SHARE_BYTES) / LINE * LINE;
        let is_able = comm.engine().caps().shares_memory && share_bytes >= SMALLEST_SHARE_BYTES;
        let permit = Permit::take().filter(|_| is_able);
        let mut all_may = u8::from(permit.is_some());
        comm.all_reduce_in_place(&mut all_may, &Op::MIN).ok()?;
        let _permit = permit.filter(|_| all_may == 1)?;

        let part = 2 * members * share_bytes;
        let memory =
            super::map_everywhere(comm, "mica-stage", members * (part + LINE) + LINE).ok()?;
        let own = memory.write_region(comm.rank() as usize * part, part);
        Some(Self {
            own_part: Mutex::new((own.expect("it has a part for each"), Copier::default())),
            memory,
            members,
            share_bytes,
            _permit,
        })
    }

    /// Three pieces are under way at once, so that one barrier serves a step of each.
    ///
    /// It gives false at all members, with no output written, unless all can cut their data alike.
    pub async fn all_reduce(&self, team: &Team<'_>, reduction: &Reduction<'_>) -> Result<bool> {
        let (count, datatype) = (reduction.input.count, reduction.input.datatype);
        let can_cut = datatype.is_contiguous() && datatype.size() <= self.share_bytes;
        let shape = [count, datatype.size()].map(|it| if can_cut { it as u64 } else { 0 });
        let words = self.line(team.rank).iter().zip(shape);
        words.for_each(|(word, value)| word.store(value, Relaxed));
        let agrees = |member| self.line(member).each_ref().map(|it| it.load(Relaxed)) == shape;

        let pieces = count.div_ceil(self.members * reduction.items_in(self.share_bytes));
        let share = |piece: usize, member: usize| {
            let start = |share: usize| {
                (count as u128 * share as u128 / (pieces * self.members) as u128) as usize
            };
            let share = piece * self.members + member;
            reduction.items(start(share)..start(share + 1))
        };
        for step in 0..pieces + 2 {
            let piece_back = |steps| step.checked_sub(steps).filter(|&piece| piece < pieces);
            if step == 1 && !(can_cut && team.others().all(agrees)) {
                // All must have read the shapes before any begins another call.
                return barrier::on_one_level(team).await.map(|()| false);
            }
            if let Some(piece) = piece_back(0).filter(|_| can_cut) {
                for member in team.others() {
                    self.lay_out(piece, member, share(piece, member).input);
                }
            }
            if let Some(piece) = piece_back(1) {
                self.combine(team, piece, &share(piece, team.rank))?;
            }
            if let Some(piece) = piece_back(2) {
                for member in team.others() {
                    let output = share(piece, member).output;
                    self.view(member, piece, member, output).copy_to(output)?;
                }
            }
            // The next call's first step touches no result, and only those are still being read.
            if step <= pieces {
                barrier::on_one_level(team).await?;
            }
        }
        Ok(true)
    }

    /// A root would have to wait for its turn on a core, and all others with it.
    pub async fn all_reduce_short(&self, team: &Team<'_>, reduction: &Reduction<'_>) -> Result<()> {
        if !self.arrive(team, reduction)? {
            return team.receive_from_any(reduction.output).await;
        }
        for member in team.others() {
            team.send(reduction.output, member).await?;
        }
        Ok(())
    }

    /// Lays out a short input. The last member to do so combines all in its output, and gets true.
    fn arrive(&self, team: &Team, reduction: &Reduction) -> Result<bool> {
        // A member's own share may still be read from the last long call.
        let share_of = |member| team.after(member, 1);
        let mut scratch = Scratch::new();
        let packed = scratch.bytes(reduction.input.size())?;
        reduction.input.copy_to(packed)?;
        self.lay_out(0, share_of(team.rank), packed);
        let [arrivals, _] = self.line(self.members);
        if arrivals.fetch_add(1, AcqRel) + 1 < team.size as u64 {
            return Ok(false);
        }
        arrivals.store(0, Relaxed);
        let operand = |member, items| self.view(member, 0, share_of(member), packed).items(items);
        let of_bytes = Reduction {
            input: packed,
            output: packed,
            combiner: reduction.combiner,
        };
        of_bytes.combine_all(team.size, &operand, &mut Scratch::new())?;
        packed.copy_to(reduction.output).map(|()| true)
    }

    /// The start of one of the lines after the parts.
    fn line(&self, index: usize) -> &[AtomicU64; 2] {
        let start = 2 * self.members * self.members * self.share_bytes + index * LINE;
        let words = self.memory.words()[start / 8..].first_chunk();
        words.expect("the memory has room for the lines")
    }

    /// Reduces this member's share, and lays the result out in the place of its own input.
    fn combine(&self, team: &Team, piece: usize, own: &Reduction) -> Result<()> {
        let operand = |member, items: Range<usize>| match member == team.rank {
            true => own.input.items(items),
            false => self.view(member, piece, team.rank, own.input).items(items),
        };
        own.combine_all(team.size, &operand, &mut Scratch::new())?;
        self.lay_out(piece, team.rank, own.output);
        Ok(())
    }

    /// Where a share of a piece lies in a member's part.
    fn offset(&self, piece: usize, share: usize) -> usize {
        (piece % 2 * self.members + share) * self.share_bytes
    }

    fn lay_out(&self, piece: usize, share: usize, data: Data) {
        let mut own_part = self.own_part.lock().unwrap_or_else(PoisonError::into_inner);
        let (region, copier) = &mut *own_part;
        let bytes = data.as_slice().expect("only contiguous data is staged");
        copier.write(region, self.offset(piece, share), bytes);
    }

    /// What `member` has laid out, with the count and the datatype of `shape`.
    fn view<'a>(&'a self, member: usize, piece: usize, share: usize, shape: Data<'a>) -> Data<'a> {
        let start = 2 * member * self.members * self.share_bytes + self.offset(piece, share);
        assert!(shape.size() <= self.share_bytes && member < self.members);
        let words = &self.memory.words()[start / 8..][..self.share_bytes / 8];
        let address = words.as_ptr().cast_mut().cast();
        // SAFETY: the share is mapped for as long as `self`, and nobody writes it until a barrier
        // that follows its last use.
        unsafe { Data::new(Buffer { address, ..*shape }) }
    }
}
