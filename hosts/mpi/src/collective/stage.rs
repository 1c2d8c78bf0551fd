//! Allreduces through memory that all ranks of one host map.
//!
//! Each member lays its input out on the *stage*, cut into one share for each. It then combines its
//! own share of everyone's input straight from there, and lays out the result for all to fetch. No
//! byte is copied only to be read again, and messages serve only as barriers.
//!
//! Where ranks take turns on few cores, short data goes there too, and the last to arrive combines it.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::AcqRel, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock, PoisonError};

use mica_engine::{Segment, Sharing};
use mica_framework::{Copier, WriteRegion};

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
/// The most that a member lays out between two barriers.
const PIECE_BYTES: usize = 512 << 10;
/// A member's pieces go round a part of this size. It outgrows a core's own cache, so that a line has
/// left its reader by the time that it is written again.
const PART_BYTES: usize = 2 << 20;
/// One for each piece that is under way. Ranks that share cores gain nothing from more. Nor do two
/// ranks, as each then writes only to lines that it was the last to read.
const FEWEST_SLOTS: usize = 3;
const SMALLEST_SHARE_BYTES: usize = 1 << 10;
/// With its own part of each, a process spends at most 32 MiB.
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
    memory: Segment,
    parts: Mutex<(WriteRegion, Copier)>,
    members: usize,
    share_bytes: usize,
    /// How many pieces a part holds, and which of those the next long call begins with.
    slots: usize,
    next_slot: AtomicUsize,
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
        suits.then(|| Self::of(team, CALLS_BEFORE_SETTING_UP / 2))?
    }

    /// The same for [`all_reduce_short`](Self::all_reduce_short). A predefined operation works on
    /// packed bytes, so the members' datatypes do not matter.
    #[inline(always)]
    pub fn suiting_short<'c>(team: &Team<'c>, reduction: &Reduction, op: &Op) -> Option<&'c Self> {
        let suits = team.is_oversubscribed()
            && reduction.input.size() <= SMALLEST_SHARE_BYTES
            && op.builtin().is_some()
            && team.may_share_memory();
        suits.then(|| Self::of(team, 1))?
    }

    fn of<'c>(team: &Team<'c>, weight: u32) -> Option<&'c Self> {
        let LazyStage { calls, stage } = &team.comm.collective_state().stage;
        if stage.get().is_none() && calls.fetch_add(weight, Relaxed) < CALLS_BEFORE_SETTING_UP {
            return None;
        }
        let set_up = || {
            // Setting up makes a few short allreduces itself, which must not get this far.
            calls.store(0, Relaxed);
            Self::set_up(team.comm, team.is_oversubscribed())
        };
        stage.get_or_init(set_up).as_ref()
    }

    /// Collective. It fails at all members or at none, and messages serve as well then.
    fn set_up(comm: &Communicator, is_oversubscribed: bool) -> Option<Self> {
        let members = comm.size() as usize;
        let share_bytes = PIECE_BYTES / members / LINE * LINE;
        let is_able = comm.engine().offers_shared_memory() && share_bytes >= SMALLEST_SHARE_BYTES;
        let permit = Permit::take().filter(|_| is_able);
        let mut all_may = u8::from(permit.is_some());
        comm.all_reduce_in_place(&mut all_may, &Op::MIN).ok()?;
        let _permit = permit.filter(|_| all_may == 1)?;

        let slots = match is_oversubscribed || members == 2 {
            true => FEWEST_SLOTS,
            false => PART_BYTES / (members * share_bytes),
        };
        let part = slots * members * share_bytes;
        let memory =
            super::map_everywhere(comm, members * (part + LINE) + LINE, Sharing::IfOffered).ok()?;
        let parts = memory.write_region(0, members * part);
        Some(Self {
            parts: Mutex::new((parts.expect("it has a part for each"), Copier::default())),
            memory,
            members,
            share_bytes,
            slots,
            next_slot: AtomicUsize::new(0),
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
        let first_slot = self.next_slot.load(Relaxed);
        let slot = |piece: usize| (first_slot + piece) % self.slots;
        for step in 0..pieces + 2 {
            let piece_back = |steps| step.checked_sub(steps).filter(|&piece| piece < pieces);
            if step == 1 && !(can_cut && team.others().all(agrees)) {
                // All must have read the shapes before any begins another call.
                return barrier::on_one_level(team).await.map(|()| false);
            }
            if let Some(piece) = piece_back(0).filter(|_| can_cut) {
                for member in team.others() {
                    self.lay_out(team.rank, slot(piece), member, share(piece, member).input);
                }
            }
            if let Some(piece) = piece_back(1) {
                self.combine(team, slot(piece), &share(piece, team.rank))?;
            }
            if let Some(piece) = piece_back(2) {
                for member in team.others() {
                    let output = share(piece, member).output;
                    self.view(holder(team, member), slot(piece), member, output)
                        .copy_to(output)?;
                }
            }
            // The next call's first step touches no result, and only those are still being read.
            if step <= pieces {
                barrier::on_one_level(team).await?;
            }
        }
        self.next_slot.store(slot(pieces), Relaxed);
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
        let mut scratch = Scratch::new();
        let packed = scratch.bytes(reduction.input.size())?;
        reduction.input.copy_to(packed)?;
        // Long calls, whose results may still be read, do not use a member's own share of its part.
        self.lay_out(team.rank, 0, team.rank, packed);
        let [arrivals, _] = self.line(self.members);
        if arrivals.fetch_add(1, AcqRel) + 1 < team.size as u64 {
            return Ok(false);
        }
        arrivals.store(0, Relaxed);
        let operand = |member, items| self.view(member, 0, member, packed).items(items);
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
        let start = self.members * self.part_bytes() + index * LINE;
        let words = self.memory.words()[start / 8..].first_chunk();
        words.expect("the memory has room for the lines")
    }

    /// Reduces this member's share, and lays the result out in the place of its [`holder`]'s input.
    fn combine(&self, team: &Team, slot: usize, own: &Reduction) -> Result<()> {
        let operand = |member, items: Range<usize>| match member == team.rank {
            true => own.input.items(items),
            false => self.view(member, slot, team.rank, own.input).items(items),
        };
        own.combine_all(team.size, &operand, &mut Scratch::new())?;
        self.lay_out(holder(team, team.rank), slot, team.rank, own.output);
        Ok(())
    }

    fn part_bytes(&self) -> usize {
        self.slots * self.members * self.share_bytes
    }

    /// Where a share of the piece in `slot` lies in a member's part.
    fn offset(&self, member: usize, slot: usize, share: usize) -> usize {
        member * self.part_bytes() + (slot * self.members + share) * self.share_bytes
    }

    fn lay_out(&self, member: usize, slot: usize, share: usize, data: Data) {
        let mut parts = self.parts.lock().unwrap_or_else(PoisonError::into_inner);
        let (region, copier) = &mut *parts;
        let bytes = data.as_slice().expect("only contiguous data is staged");
        copier.write(region, self.offset(member, slot, share), bytes);
    }

    /// What lies in `member`'s part, with the count and the datatype of `shape`.
    fn view<'a>(&'a self, member: usize, slot: usize, share: usize, shape: Data<'a>) -> Data<'a> {
        let start = self.offset(member, slot, share);
        assert!(shape.size() <= self.share_bytes && member < self.members);
        let words = &self.memory.words()[start / 8..][..self.share_bytes / 8];
        let address = words.as_ptr().cast_mut().cast();
        // SAFETY: the share is mapped for as long as `self`, and nobody writes it until a barrier
        // that follows its last use.
        unsafe { Data::new(Buffer { address, ..*shape }) }
    }
}

/// In whose part `member` lays out its result. It has just read those lines, so it need not take them
/// from another core's cache.
fn holder(team: &Team, member: usize) -> usize {
    team.after(member, 1)
}
