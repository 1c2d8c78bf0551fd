//! The parameters `mtl_portals_*`.

use mica_framework::prelude::*;

#[derive(Clone, Params)]
pub struct Config {
    /// Largest message that is sent before its receive is posted. All ranks must agree.
    #[param(default = "8KiB", range = 8..=0x10_0000, level = 4)]
    pub eager_limit: Size,
    /// Blocks into which short sends are copied, so that they complete at once.
    #[param(default = 256, range = 0..=4096, level = 4)]
    pub copy_blocks: usize,
    /// Bytes in which the interface keeps short messages that no receive has matched.
    #[param(default = "8MiB", range = 0..=0x4000_0000, level = 4)]
    pub overflow_size: Size,
    /// Most unmatched messages that the interface keeps.
    #[param(default = 16384, range = 1..=0x100_0000, level = 5)]
    pub overflow_messages: i32,
    /// Bytes of unmatched messages in ordinary memory, past which sends wait for their receives.
    #[param(default = "32MiB", level = 4)]
    pub unexpected_budget: Size,
    /// Most receives, most long sends, most puts and most gets that the interface has at a time.
    #[param(default = 4096, range = 1..=65536, level = 5)]
    pub depth: usize,
    /// The name or path of the Portals library.
    #[param(default = "libportals.so.4", level = 3)]
    pub library: String,
    /// Set by Mica when the selection names this component.
    #[param(default = false, level = 9)]
    pub requested: bool,
}
