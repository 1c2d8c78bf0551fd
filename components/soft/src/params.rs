//! The parameters `mtl_soft_*`.

use mica_framework::JobInfo;
use mica_framework::prelude::*;

use crate::method::Method;

/// The bounds on one sender's share of the budget.
const SMALLEST_WINDOW: usize = 16 << 10;
pub const LARGEST_WINDOW: usize = 16 << 20;
/// Without a launcher the number of senders is not known.
const ASSUMED_PEERS: usize = 16;

#[derive(Params)]
pub struct Config {
    /// Memory for messages that arrive before their receive, shared equally among the senders
    /// (16 KiB to 16 MiB each). Past its share, a sender waits for the receive.
    #[param(default = "32MiB", level = 4)]
    pub unexpected_budget: Size,
    /// How large messages cross where a single copy is possible: as fragments, by the receiver's
    /// get, split between a get and a put, or whichever has been fastest.
    #[param(default = "fastest", choices = ["fastest", "fragments", "get", "split"], level = 5)]
    pub large_messages: String,
    /// Over a link that can break, an eager message of this size or more is not copied: its send
    /// ends when the receiving process has it, matched or not.
    #[param(default = "64KiB", level = 5)]
    pub lend_from: Size,
}

impl Config {
    /// What one peer may have unmatched here.
    pub fn window(&self, job: &JobInfo) -> usize {
        let senders = if job.is_open {
            ASSUMED_PEERS
        } else {
            job.size as usize
        };
        (self.unexpected_budget.0 / senders.max(1)).clamp(SMALLEST_WINDOW, LARGEST_WINDOW)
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
