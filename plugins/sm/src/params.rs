//! The parameters `btl_sm_*`.

use mica_framework::JobInfo;
use mica_framework::prelude::*;

use crate::memory::PAGE;

const SMALLEST_FIFO: usize = 32 << 10;
const USUAL_FIFO: usize = 512 << 10;
/// The fifos that a rank reads should together outgrow its core's own cache. Their lines have then
/// left it before they are written again, which halves the time of a long message.
const BEYOND_CORE_CACHE: usize = 2 << 20;

#[derive(Params)]
pub struct Config {
    /// Largest message that is sent before its receive is posted.
    #[param(default = "64KiB", level = 4)]
    pub eager_limit: Size,
    /// Largest fragment. A fifo may allow less.
    #[param(default = "32KiB", range = 64..=0x100_0000, level = 4)]
    pub max_send_size: Size,
    /// Memory for the fifo to one peer, at least 32 KiB. With 0 it is 512 KiB, or 2 MiB shared among
    /// the local peers if that is more. A pair that sends both ways may use half as much again.
    #[param(default = "0", range = 0..=0x4000_0000, level = 5)]
    pub fifo_size: Size,
    /// Memory for all the fifos that one rank writes. With many local ranks each fifo shrinks to
    /// its share, but not below 32 KiB.
    #[param(default = "16MiB", level = 5)]
    pub segment_size: Size,
    /// How large messages may be copied straight between processes: by cross-memory attach where
    /// the kernel allows it, or not at all. xpmem and knem are read as cma.
    #[param(default = "cma", choices = ["cma", "none", "emulated", "xpmem", "knem"], level = 3)]
    pub single_copy_mechanism: String,
    /// Smallest message for which a single copy is tried.
    #[param(default = "32KiB", range = 1.., level = 5)]
    pub single_copy_from: Size,
}

impl Config {
    pub fn fifo_size(&self, job: &JobInfo) -> usize {
        let peers = job.local_size.saturating_sub(1).max(1) as usize;
        let wanted = match self.fifo_size.0 {
            // Without a launcher, any number of peers may come.
            0 if job.is_open => USUAL_FIFO,
            0 => USUAL_FIFO.max(BEYOND_CORE_CACHE / peers),
            size => size,
        };
        wanted.min(self.segment_size.0 / peers).max(SMALLEST_FIFO) / PAGE * PAGE
    }

    pub fn single_copy_from(&self) -> Option<usize> {
        (!["none", "emulated"].contains(&self.single_copy_mechanism.as_str()))
            .then_some(self.single_copy_from.0)
    }
}
