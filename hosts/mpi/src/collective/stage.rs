//! Long allreduces through memory that all ranks of one host map.
//!
//! Each member lays its input out on the *stage*, cut into one share for each. It then combines its
//! own share of everyone's input straight from there, and lays out the result for all to fetch. No
//! byte is copied only to be read again, and messages serve only as barriers.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock, PoisonError};

use mica_framework::{Copier, SharedMemory, WriteRegion};

use super::barrier;
use super::data::{Data, Scratch};
use super::team::Team;
use super::tree::Reduction;
use crate::raw::Buffer;
use crate::{Communicator, Result};

/// Shorter reductions would spend more on the barriers than they save.
const FEWEST_BYTES: usize = 32 << 10;
/// Setting up takes about a millisecond, which a communicator for one or two calls would not repay.
const CALLS_BEFORE_SETTING_UP: u32 = 2;
/// What a member lays out between two barriers. It has room for two such pieces.
const PIECE_BYTES: usize = 512 << 10;
/// A result should still be in the cache when it is laid out.
const LARGEST_SHARE_BYTES: usize = 64 << 10;
const PAGE: usize = 4096;

/// A communicator's stage, which is made when it has shown that it needs one.
#[derive(Default)]
pub(super) struct LazyStage {
    calls: AtomicU32,
    /// `None` if the memory could not be shared.
    stage: OnceLock<Option<Stage>>,
}

pub(super) struct Stage {
    memory: SharedMemory,
    own_part: Mutex<(WriteRegion, Copier)>,
    members: usize,
    share_bytes: usize,
}

impl Stage {
    /// The stage for this reduction, if it should use one. All members give the same answer.
    #[inline(always)]
    pub fn suiting<'c>(team: &Team<'c>, reduction: &Reduction) -> Option<&'c Self> {
        let datatype = reduction.input.datatype;
        let suits = reduction.input.size() >= FEWEST_BYTES
            && team.may_share_memory()
            && datatype.is_contiguous()
            && datatype.size() <= PAGE;
        suits.then(|| Self::of(team.comm))?
    }

    fn of(comm: &Communicator) -> Option<&Self> {
        let LazyStage { calls, stage } = &comm.collective_state().stage;
        if stage.get().is_none() && calls.fetch_add(1, Relaxed) < CALLS_BEFORE_SETTING_UP {
            return None;
        }
        stage.get_or_init(|| Self::set_up(comm)).as_ref()
    }

    /// Collective. It fails at all members or at none, and messages serve as well then.
    fn set_up(comm: &Communicator) -> Option<Self> {
        let members = comm.size() as usize;
        let share_bytes = (PIECE_BYTES / members)
            .min(LARGEST_SHARE_BYTES)
            .next_multiple_of(PAGE);
        let part = 2 * members * share_bytes;
        let memory = super::map_everywhere(comm, "mica-stage", members * part).ok()?;
        let own = memory.write_region(comm.rank() as usize * part, part);
        Some(Self {
            own_part: Mutex::new((own.expect("it has a part for each"), Copier::default())),
            memory,
            members,
            share_bytes,
        })
    }

    /// Three pieces are under way at once, so that one barrier serves a step of each.
    pub async fn all_reduce(&self, team: &Team<'_>, reduction: &Reduction<'_>) -> Result<()> {
        let count = reduction.input.count;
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
            if let Some(piece) = piece_back(0) {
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
        Ok(())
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
