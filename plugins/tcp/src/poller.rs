//! The module's one epoll set.

use mica_framework::PeerId;

pub type Poller = mica_framework::kit::Poller<Token>;

/// What a descriptor in the set belongs to.
#[derive(Clone, Copy, Debug)]
pub enum Token {
    Listener,
    Unauthenticated(usize),
    Dial(PeerId),
    Connection(usize),
}

impl From<Token> for u64 {
    fn from(token: Token) -> Self {
        match token {
            Token::Listener => 0,
            Token::Unauthenticated(key) => (key as u64) << 2 | 1,
            Token::Dial(peer) => u64::from(peer.0) << 2 | 2,
            Token::Connection(key) => (key as u64) << 2 | 3,
        }
    }
}

impl From<u64> for Token {
    fn from(word: u64) -> Self {
        let key = word >> 2;
        match word & 3 {
            0 => Self::Listener,
            1 => Self::Unauthenticated(key as usize),
            2 => Self::Dial(PeerId(key as u32)),
            _ => Self::Connection(key as usize),
        }
    }
}
