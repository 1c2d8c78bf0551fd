//! The queue of puts to one peer, and its pace.

use std::collections::VecDeque;

use crate::network::Token;

/// Puts that may be under way to one peer.
const MOST_PUTS: usize = 64;

/// How many puts may be under way.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Pace {
    #[default]
    One,
    /// Told `Go`. A put that is still under way may have been refused before that.
    Starting,
    Stream,
    Stopping,
}

/// The sends to one peer that it has not accepted.
#[derive(Default)]
pub struct Lane {
    pub queue: VecDeque<Token>,
    /// Puts that are under way or were refused, oldest first.
    pub put: VecDeque<Token>,
    pub refused: usize,
    pub pace: Pace,
    /// It was refused, and waits for the next retry.
    pub is_paused: bool,
    pub is_throttled: bool,
}

impl Lane {
    pub fn may_put(&self) -> bool {
        let limit = match self.pace {
            Pace::Stream => MOST_PUTS,
            Pace::One => 1,
            Pace::Starting | Pace::Stopping => 0,
        };
        self.put.len() < limit && self.refused == 0 && !self.is_paused
    }
}
