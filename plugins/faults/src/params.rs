//! The layer's parameters.

use mica_framework::Params;

#[derive(Clone, Params)]
pub struct Config {
    /// Decides which fragments and transfers are hit. The same seed hits the same ones.
    #[param(default = 1, level = 7)]
    pub seed: u64,
    /// Wrap only these btls; empty for all.
    #[param(default = "", level = 7)]
    pub btls: Vec<String>,
    /// Refuse one fragment in this many at first, as a full queue does; 0 for none.
    #[param(default = 20, level = 7)]
    pub refuse: u32,
    /// Hold back one fragment in this many, and those behind it; 0 for none.
    #[param(default = 100, level = 7)]
    pub delay: u32,
    /// The longest delay, in microseconds.
    #[param(default = 500, range = 0..=60000000, level = 7)]
    pub max_delay: u64,
    /// Drop one fragment in this many, and report the link interrupted; 0 for none.
    #[param(default = 0, level = 7)]
    pub interrupt: u32,
    /// Fail one put or get in this many, before or after it has moved its bytes; 0 for none.
    #[param(default = 0, level = 7)]
    pub fail_rma: u32,
    /// Report a peer lost once it has been sent this many fragments; 0 for never.
    #[param(default = 0, level = 7)]
    pub lose_after: u64,
}
