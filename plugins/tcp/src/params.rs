//! The parameters `btl_tcp_*`.

use std::time::Duration;

use mica_framework::kit::Detector;
use mica_framework::{Params, Size, pool};

use crate::splice;

/// Also marks the parameter as not set. 0 cannot, as it means that every message waits for its receive.
const DEFAULT_EAGER_LIMIT: usize = 768 << 10;
const STRIPED_EAGER_LIMIT: usize = 256 << 10;

#[derive(Clone, Params)]
pub struct Config {
    #[param(flatten)]
    pub ip: mica_framework::kit::ip::Config,
    /// Seconds within which a host that has gone silent is reported.
    #[param(default = 60, range = 3..=86400, level = 2)]
    pub timeout: u32,
    /// Connections for each interface and peer; large messages are striped over them. Each takes a
    /// port.
    #[param(default = 1, range = 1..=16, level = 4)]
    pub links: u8,
    /// Largest message that is sent before its receive is posted. With several interfaces or links,
    /// the default stands for 256 KiB, as eager messages are not striped.
    #[param(default = "768KiB", level = 4)]
    pub eager_limit: Size,
    /// Largest fragment.
    #[param(default = "1MiB", range = 64..=0x100_0000, level = 4)]
    pub max_send_size: Size,
    /// Size of each socket's send buffer; 0 leaves it to the kernel.
    #[param(default = 0, range = 0..=0x4000_0000, level = 4)]
    pub sndbuf: Size,
    /// Size of each socket's receive buffer; 0 leaves it to the kernel.
    #[param(default = 0, range = 0..=0x4000_0000, level = 4)]
    pub rcvbuf: Size,
    /// Give the kernel the pages of large messages, where it would otherwise copy them. Fragments
    /// then hold at most 256 KiB.
    #[param(default = false, level = 5)]
    pub zero_copy: bool,
    /// Let the kernel join small messages that are sent in a burst.
    #[param(default = true, level = 5)]
    pub coalesce: bool,
    /// Microseconds of latency, for ranking among modules.
    #[param(default = 100, range = 0..=1_000_000, level = 5)]
    pub latency: u32,
    /// Mbit/s of each interface, for striping; 0 asks its driver.
    #[param(default = 0, range = 0..=100_000_000, level = 5)]
    pub bandwidth: u32,
    #[param(flatten)]
    pub pool: pool::Limits,
}

impl Config {
    /// A rendezvous costs a round trip, which below the default only striping wins back.
    pub fn eager_limit_with(&self, interfaces: usize) -> usize {
        match self.eager_limit.0 {
            DEFAULT_EAGER_LIMIT if interfaces > 1 || self.links > 1 => STRIPED_EAGER_LIMIT,
            limit => limit,
        }
    }

    pub fn largest_fragment(&self) -> usize {
        match self.zero_copy {
            true => self.max_send_size.0.min(splice::LARGEST_FRAGMENT),
            false => self.max_send_size.0,
        }
    }

    pub fn detector(&self) -> Detector {
        Detector::within(self.timeout, "btl_tcp_timeout")
    }

    /// How long a connection may go unacknowledged before it counts as broken.
    pub fn stall_limit(&self) -> Duration {
        self.detector().interval()
    }

    /// How often connections with unsent bytes are looked at.
    pub fn check_interval(&self) -> Duration {
        self.stall_limit() / 4
    }
}
