//! Counts the packets under way, for a provider that loses messages when it is given too many.

use std::collections::HashMap;

use crate::endpoint::Token;

/// A packet holds at least this many bytes.
const PACKET_BYTES: usize = 1024;
/// The provider has at most this many under way to one peer. Giving it more gains nothing, and
/// would let a peer that takes nothing use up the whole budget.
const WINDOW: usize = 128;

/// Peers go by the provider's handles for them.
#[derive(Default)]
pub struct Budget {
    most: usize,
    total: usize,
    by_peer: HashMap<u64, usize>,
    by_send: HashMap<Token, (u64, usize)>,
}

impl Budget {
    /// The last send that it admits may pass `most` by up to a window.
    pub fn new(most: usize) -> Self {
        Self {
            most,
            ..Self::default()
        }
    }

    pub fn admits(&self, peer: u64) -> bool {
        self.total < self.most && self.by_peer.get(&peer).is_none_or(|&held| held < WINDOW)
    }

    pub fn charge(&mut self, send: Token, peer: u64, len: usize) {
        let packets = (1 + len / PACKET_BYTES).min(WINDOW);
        self.by_send.insert(send, (peer, packets));
        *self.by_peer.entry(peer).or_default() += packets;
        self.total += packets;
    }

    /// Does nothing for an operation that holds no packets.
    pub fn refund(&mut self, operation: Token) {
        if let Some((peer, packets)) = self.by_send.remove(&operation) {
            self.by_peer.entry(peer).and_modify(|held| *held -= packets);
            self.total -= packets;
        }
    }

    /// For a peer that has ended, whose sends may never complete.
    pub fn refund_all(&mut self, peer: u64) {
        self.by_send.retain(|_, (to, _)| *to != peer);
        self.total -= self.by_peer.remove(&peer).unwrap_or(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peers_that_have_ended_hold_nothing() {
        let mut budget = Budget::new(2 * WINDOW);
        budget.charge(0, 7, 1 << 20);
        assert!(!budget.admits(7) && budget.admits(8));
        budget.charge(1, 8, 1 << 20);
        assert!(!budget.admits(9));
        budget.refund_all(7);
        assert!(budget.admits(9));
        // A completion may still come.
        budget.refund(0);
        assert_eq!(budget.total, WINDOW);
        budget.refund(1);
        assert!(budget.admits(8));
    }
}
