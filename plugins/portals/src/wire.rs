//! What goes into a put's match bits and header word, and what an address holds.

use mica_framework::kit::fd_passing::ADDRESS_LEN;
use mica_framework::mtl::prelude::*;

/// The match bits of a message, or of a receive. Portals matches the source by itself.
pub fn match_bits(envelope: &Envelope) -> u64 {
    u64::from(envelope.context) << 32 | u64::from(envelope.tag as u32)
}

/// The bits that a receive does not look at.
pub fn ignore_bits(pattern: &Envelope) -> u64 {
    if pattern.tag == ANY_TAG {
        u32::MAX.into()
    } else {
        0
    }
}

pub fn envelope(source: PeerId, match_bits: u64) -> Envelope {
    Envelope {
        context: (match_bits >> 32) as u32,
        peer: source,
        tag: match_bits as i32,
    }
}

/// How a message's bytes travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// In the put.
    Short,
    /// The put is empty, and the receiver gets them.
    Long(Long),
}

/// Where a long message's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Long {
    pub len: usize,
    pub key: u32,
    /// They are registered only when the receiver asks, for one get each time.
    pub is_deferred: bool,
}

const KEY_BITS: u32 = 22;
/// Keys are less than this.
pub const KEYS: usize = 1 << KEY_BITS;

fn key_of(header: u64) -> u32 {
    (header as usize % KEYS) as u32
}

impl Form {
    pub const LONGEST: usize = (1 << (62 - KEY_BITS)) - 1;

    pub fn to_header(self) -> u64 {
        match self {
            Self::Short => 0,
            Self::Long(Long {
                len,
                key,
                is_deferred,
            }) => {
                1 << 63 | u64::from(is_deferred) << 62 | (len as u64) << KEY_BITS | u64::from(key)
            }
        }
    }

    pub fn from_header(header: u64) -> Self {
        match header >> 63 {
            0 => Self::Short,
            _ => Self::Long(Long {
                len: (header >> KEY_BITS) as usize & Self::LONGEST,
                key: key_of(header),
                is_deferred: header >> 62 & 1 == 1,
            }),
        }
    }
}

/// The empty puts to the control portal, which is never disabled. See [`crate::protocol`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Raises no event. Its failure shows that the peer has ended.
    Ping,
    Go,
    Stop,
    Stopped,
    /// Whether the receiver is over its budget for unmatched messages.
    Throttle(bool),
    /// Clear to send: asks for a deferred message to be registered.
    Cts {
        key: u32,
        is_last: bool,
    },
    /// The answer to that.
    Registered,
}

impl Signal {
    pub fn to_header(self) -> u64 {
        let (kind, flag, key) = match self {
            Self::Ping => (0, false, 0),
            Self::Go => (1, false, 0),
            Self::Stop => (2, false, 0),
            Self::Stopped => (3, false, 0),
            Self::Throttle(is_on) => (4, is_on, 0),
            Self::Cts { key, is_last } => (5, is_last, key),
            Self::Registered => (6, false, 0),
        };
        kind << 33 | u64::from(flag) << 32 | u64::from(key)
    }

    pub fn from_header(header: u64) -> Option<Self> {
        let (flag, key) = (header >> 32 & 1 == 1, key_of(header));
        Some(match header >> 33 {
            0 => Self::Ping,
            1 => Self::Go,
            2 => Self::Stop,
            3 => Self::Stopped,
            4 => Self::Throttle(flag),
            5 => Self::Cts { key, is_last: flag },
            6 => Self::Registered,
            _ => return None,
        })
    }
}

/// What a rank publishes.
#[derive(Debug, PartialEq, Eq)]
pub struct Address {
    pub lifeline: [u8; ADDRESS_LEN],
    pub node: u32,
    pub process: u32,
    pub eager_limit: u32,
}

impl Address {
    pub fn to_bytes(&self) -> Vec<u8> {
        let numbers = [self.node, self.process, self.eager_limit].map(u32::to_le_bytes);
        [&self.lifeline, numbers.as_flattened()].concat()
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (&lifeline, rest) = bytes.split_first_chunk()?;
        let numbers: [[u8; 4]; 3] = rest.as_chunks().0.try_into().ok()?;
        let [node, process, eager_limit] = numbers.map(u32::from_le_bytes);
        Some(Self {
            lifeline,
            node,
            process,
            eager_limit,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_and_match_bits_are_these_words() {
        let long = |len, key, is_deferred| {
            Form::Long(Long {
                len,
                key,
                is_deferred,
            })
        };
        for (form, header) in [
            (Form::Short, 0),
            (long(0, 0, false), 1 << 63),
            (long(0x1_0000_0004, 3, false), 0x8040_0000_0100_0003),
            (long(Form::LONGEST, KEYS as u32 - 1, true), u64::MAX),
        ] {
            assert_eq!(
                (form.to_header(), Form::from_header(header)),
                (header, form)
            );
        }
        let cts = Signal::Cts {
            key: 9,
            is_last: true,
        };
        for (signal, header) in [(Signal::Stop, 0x4_0000_0000), (cts, 0xb_0000_0009)] {
            assert_eq!(
                (signal.to_header(), Signal::from_header(header)),
                (header, Some(signal))
            );
        }
        let message = Envelope {
            context: u32::MAX,
            peer: PeerId(4),
            tag: i32::MAX,
        };
        assert_eq!(match_bits(&message), 0xffff_ffff_7fff_ffff);
        assert_eq!(envelope(PeerId(4), match_bits(&message)), message);
    }

    #[test]
    fn an_address_is_read_back() {
        let bytes = b"0123456789abcdef\x01\0\0\0\x02\0\0\0\0\x20\0\0";
        let address = Address {
            lifeline: *b"0123456789abcdef",
            node: 1,
            process: 2,
            eager_limit: 8192,
        };
        assert_eq!(address.to_bytes(), bytes);
        assert_eq!(Address::parse(bytes), Some(address));
        assert_eq!(Address::parse(&bytes[..27]), None);
    }
}
