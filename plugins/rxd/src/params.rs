//! The parameters `btl_rxd_*`.

use mica_framework::{Params, Size, pool};

#[derive(Clone, Params)]
pub struct Config {
    #[param(flatten)]
    pub ip: mica_framework::kit::ip::Config,
    /// Seconds within which a peer that has gone silent is reported.
    #[param(default = 60, range = 3..=86400, level = 2)]
    pub timeout: u32,
    /// Largest message that is sent before its receive is posted.
    #[param(default = "128KiB", level = 4)]
    pub eager_limit: Size,
    /// Largest fragment. It is cut into datagrams.
    #[param(default = "128KiB", range = 64..=0x4_0000, level = 4)]
    pub max_send_size: Size,
    /// Largest datagram; the route's MTU lowers it.
    #[param(default = 65000, range = 512..=65000, level = 4)]
    pub max_datagram: Size,
    /// Most bytes that one peer has not acknowledged.
    #[param(default = "1MiB", range = 1..=0x400_0000, level = 5)]
    pub window: Size,
    /// Size of the socket's buffers; net.core.rmem_max and wmem_max lower it.
    #[param(default = "4MiB", range = 4096..=0x4000_0000, level = 5)]
    pub socket_buffer: Size,
    /// Hand the kernel runs of datagrams as one packet (UDP segmentation and receive offload).
    #[param(default = true, level = 5)]
    pub offload: bool,
    #[param(flatten)]
    pub pool: pool::Limits,
}
