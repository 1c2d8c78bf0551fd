//! What goes into a put's match bits and header word, and what an address holds.

use mica_framework::handover::ADDRESS_LEN;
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
    /// The put is empty, and the receiver gets them by this key.
    Long { len: usize, key: u16 },
}

impl Form {
    pub const LONGEST: usize = (1 << 47) - 1;

    pub fn to_header(self) -> u64 {
        match self {
            Self::Short => 0,
            Self::Long { len, key } => 1 << 63 | (len as u64) << 16 | u64::from(key),
        }
    }

    pub fn from_header(header: u64) -> Self {
        match header >> 63 {
            0 => Self::Short,
            _ => Self::Long {
                len: (header >> 16) as usize & Self::LONGEST,
                key: header as u16,
            },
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
}

impl Signal {
    pub fn from_header(header: u64) -> Option<Self> {
        [Self::Ping, Self::Go, Self::Stop, Self::Stopped]
            .get(header as usize)
            .copied()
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
        for (form, header) in [
            (Form::Short, 0),
            (Form::Long { len: 0, key: 0 }, 1 << 63),
            (
                Form::Long {
                    len: 0x1_0000_0002,
                    key: 3,
                },
                0x8001_0000_0002_0003,
            ),
            (
                Form::Long {
                    len: Form::LONGEST,
                    key: u16::MAX,
                },
                u64::MAX,
            ),
        ] {
            assert_eq!(
                (form.to_header(), Form::from_header(header)),
                (header, form)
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
