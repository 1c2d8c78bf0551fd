//! The parameters `mtl_soft_*`.

use mica_framework::JobInfo;
use mica_framework::prelude::*;

use crate::method::Method;

/// The bounds on one sender's share of the budget.
const SMALLEST_SHARE: usize = 16 << 10;
pub const LARGEST_SHARE: usize = 16 << 20;
/// Without a launcher the number of senders is not known.
const ASSUMED_PEERS: usize = 16;

#[derive(Params)]
pub struct Config {
    /// Memory for messages that arrive before their receive. A sender may use what the others leave
    /// of it. Past that, a send waits for its receive.
    #[param(default = "32MiB", level = 4)]
    pub unexpected_budget: Size,
    /// How large messages cross where a single copy is possible: as fragments, by the receiver's
    /// get, split between a get and a put, or whichever has been fastest.
    #[param(default = "fastest", choices = ["fastest", "fragments", "get", "split"], level = 5)]
    pub large_messages: String,
    /// Over a link that can break, an eager message of this size or more goes by a zero-copy send,
    /// which ends when the receiving process has it, matched or not.
    #[param(default = "64KiB", level = 5)]
    pub lend_from: Size,
}

impl Config {
    /// What one peer may have unmatched here without asking.
    pub fn share(&self, job: &JobInfo) -> usize {
        let senders = if job.is_open {
            ASSUMED_PEERS
        } else {
            job.size as usize
        };
        (self.unexpected_budget.0 / 2 / senders.max(1)).clamp(SMALLEST_SHARE, LARGEST_SHARE)
    }

    pub fn forced_method(&self) -> Option<Method> {
        match self.large_messages.as_str() {
            "fragments" => Some(Method::Fragments),
            "get" => Some(Method::Get),
            "split" => Some(Method::Split),
            _ => None,
        }
    }
}
