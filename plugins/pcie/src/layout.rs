//! How an aperture is split among pairs of ranks. Both hosts work it out alike, from the job alone.

use std::ops::Range;

use mica_framework::JobInfo;
use mica_framework::prelude::*;

use crate::wire::ENTRIES;

/// What the fifos need.
const SMALLEST_RING: usize = 16 << 10;

/// The sizes of the memory that a host has.
#[derive(Clone, Copy, Debug)]
pub enum Memory {
    /// Both hosts map the same bytes, and each writes one half.
    Common(usize),
    /// What this host writes is not what it reads. This is the smaller of the two sizes.
    Separate(usize),
}

/// Each direction is a table of slots, with a row for each writer and a column for each reader.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// Ranks that have a row on this host, and on the other.
    pub near: usize,
    pub far: usize,
    pub ring_size: usize,
    outbound_start: usize,
    inbound_start: usize,
}

impl Layout {
    pub fn new(job: &JobInfo, memory: Memory, largest_ring: usize) -> Result<Self> {
        let (near, far) = match job.hosts {
            2 => (job.local_size, job.size - job.local_size),
            // Which host is at the other end is not known yet, so all hosts assume the average.
            hosts => (job.size.div_ceil(hosts), job.size.div_ceil(hosts)),
        };
        let (near, far) = (near as usize, far as usize);
        let (size, directions) = match memory {
            Memory::Common(size) => (size, 2),
            Memory::Separate(size) => (size, 1),
        };
        let slots = directions * near * far;
        let room = (size / slots).saturating_sub(ENTRIES).min(largest_ring);
        if room < SMALLEST_RING {
            return Err(Error::invalid(format_args!(
                "the window has {size} bytes, and {near} and {far} ranks on its two sides need {}; \
                 use a larger window or fewer ranks",
                slots * (ENTRIES + SMALLEST_RING)
            )));
        }
        let ring_size = 1 << room.ilog2();
        let second_half = (directions - 1) * near * far * (ENTRIES + ring_size);
        let (outbound_start, inbound_start) = match job.host_index % 2 {
            0 => (0, second_half),
            _ => (second_half, 0),
        };
        Ok(Self {
            near,
            far,
            ring_size,
            outbound_start,
            inbound_start,
        })
    }

    /// The offset of the slot that the near rank `me` writes for the far rank `other`.
    pub fn outbound(&self, me: usize, other: usize) -> usize {
        self.outbound_start + (me * self.far + other) * (ENTRIES + self.ring_size)
    }

    /// The offset of the slot that the far rank `other` writes for the near rank `me`.
    pub fn inbound(&self, me: usize, other: usize) -> usize {
        self.inbound_start + (other * self.near + me) * (ENTRIES + self.ring_size)
    }

    /// All that `me` ever writes.
    pub fn row(&self, me: usize) -> Range<usize> {
        self.outbound(me, 0)..self.outbound(me + 1, 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn both_sides(ranks: [u32; 2], memory: Memory) -> [Result<Layout>; 2] {
        [0, 1].map(|host_index| {
            let job = JobInfo {
                hosts: 2,
                host_index,
                local_size: ranks[host_index as usize],
                ..JobInfo::on_one_host(0, ranks[0] + ranks[1])
            };
            Layout::new(&job, memory, 256 << 10)
        })
    }

    #[test]
    fn each_side_reads_where_the_other_writes_and_no_two_rows_overlap() {
        let size = 4 << 20;
        for ranks in (1..8).flat_map(|first| (1..8).map(move |second| [first, second])) {
            for memory in [Memory::Common(size), Memory::Separate(size)] {
                let [a, b] = both_sides(ranks, memory).map(Result::unwrap);
                for (i, j) in (0..a.near).flat_map(|i| (0..a.far).map(move |j| (i, j))) {
                    assert_eq!(a.outbound(i, j), b.inbound(j, i));
                    assert_eq!(b.outbound(j, i), a.inbound(i, j));
                }
                assert!(a.row(a.near - 1).end.max(b.row(b.near - 1).end) <= size);
                if let Memory::Common(_) = memory {
                    assert!(a.row(a.near - 1).end <= b.row(0).start);
                }
            }
        }
    }

    #[test]
    fn the_size_that_the_error_asks_for_is_just_enough() {
        let needed = 2 * 6 * (512 + 16384);
        let [refused, _] = both_sides([2, 3], Memory::Common(needed - 1));
        assert!(
            refused
                .unwrap_err()
                .to_string()
                .contains(&format!("need {needed};"))
        );
        let [fits, _] = both_sides([2, 3], Memory::Common(needed));
        assert_eq!(fits.unwrap().ring_size, 16384);
    }
}
