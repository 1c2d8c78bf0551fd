//! How an envelope becomes a tag, and what an address holds.
//!
//! From the top, a tag has the bits `control` and `synchronous`, the source, the context and the
//! program's tag. With the source in the tag, a message can arrive from a peer that the address
//! vector does not hold yet, and providers need neither directed receives nor completion data.

use mica_framework::handover::ADDRESS_LEN;
use mica_framework::mtl::prelude::*;

const LEAST_CONTEXT_BITS: u32 = 12;
const LEAST_TAG_BITS: u32 = 15;

/// What a receive matches: tags that equal `tag` in every bit outside `ignore`.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    pub tag: u64,
    pub ignore: u64,
}

/// Where the fields lie, which depends on the job's size and on the provider.
#[derive(Clone, Copy, Debug)]
pub struct Tags {
    context_shift: u32,
    source_shift: u32,
    /// Marks a message that wants an acknowledgement, or with `control` that acknowledgement.
    pub synchronous: u64,
    /// Alone, it marks a ping.
    pub control: u64,
}

impl Tags {
    pub fn new(provider_bits: u32, ranks: u32) -> Result<Self> {
        let source_bits = u32::BITS - (ranks - 1).leading_zeros();
        let left = provider_bits.saturating_sub(source_bits + 2);
        if left < LEAST_CONTEXT_BITS + LEAST_TAG_BITS {
            return Err(Error::unavailable(format_args!(
                "the provider's tags have {provider_bits} bits, too few for {ranks} ranks"
            )));
        }
        let context_bits = (left - LEAST_TAG_BITS).min(16);
        let context_shift = (left - context_bits).min(31);
        let source_shift = context_shift + context_bits;
        let synchronous = 1 << (source_shift + source_bits);
        Ok(Self {
            context_shift,
            source_shift,
            synchronous,
            control: synchronous << 1,
        })
    }

    pub fn caps(&self) -> Caps {
        Caps {
            max_tag: self.tag_mask() as i32,
            max_context: self.context_mask() as u32,
            ..Caps::default()
        }
    }

    /// The tag of a standard message from `source`.
    #[inline]
    pub fn encode(&self, source: PeerId, envelope: &Envelope) -> u64 {
        u64::from(source.0) << self.source_shift
            | u64::from(envelope.context) << self.context_shift
            | envelope.tag as u64
    }

    /// The envelope of a message, whose peer is its source.
    #[inline]
    pub fn decode(&self, tag: u64) -> Envelope {
        Envelope {
            context: (tag >> self.context_shift & self.context_mask()) as u32,
            peer: PeerId(((tag & self.source_field()) >> self.source_shift) as u32),
            tag: (tag & self.tag_mask()) as i32,
        }
    }

    #[inline]
    pub fn pattern(&self, envelope: &Envelope) -> Pattern {
        let (mut named, mut ignore) = (*envelope, self.synchronous);
        if named.peer == PeerId::ANY {
            (named.peer, ignore) = (PeerId(0), ignore | self.source_field());
        }
        if named.tag == ANY_TAG {
            (named.tag, ignore) = (0, ignore | self.tag_mask());
        }
        Pattern {
            tag: self.encode(named.peer, &named),
            ignore,
        }
    }

    pub fn anything(&self) -> Pattern {
        Pattern {
            tag: 0,
            ignore: self.control | (self.control - 1),
        }
    }

    /// Matches every acknowledgement and ping.
    pub fn any_control(&self) -> Pattern {
        Pattern {
            tag: self.control,
            ignore: self.control - 1,
        }
    }

    fn tag_mask(&self) -> u64 {
        (1 << self.context_shift) - 1
    }

    fn context_mask(&self) -> u64 {
        (1 << (self.source_shift - self.context_shift)) - 1
    }

    fn source_field(&self) -> u64 {
        self.synchronous - (1 << self.source_shift)
    }
}

/// What a rank publishes.
#[derive(Debug, PartialEq, Eq)]
pub struct Address<'a> {
    pub lifeline: &'a [u8; ADDRESS_LEN],
    pub provider: &'a str,
    pub endpoint: &'a [u8],
}

impl<'a> Address<'a> {
    pub fn to_bytes(&self) -> Vec<u8> {
        [
            &self.lifeline[..],
            self.provider.as_bytes(),
            &[0],
            self.endpoint,
        ]
        .concat()
    }

    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (lifeline, rest) = bytes.split_first_chunk()?;
        let provider = std::ffi::CStr::from_bytes_until_nul(rest)
            .ok()?
            .to_str()
            .ok()?;
        Some(Self {
            lifeline,
            provider,
            endpoint: &rest[provider.len() + 1..],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_provider_matches_exactly_what_mpi_would() {
        for (bits, ranks) in [
            (64, 1),
            (64, 2),
            (64, 1 << 20),
            (63, 1000),
            (48, 5),
            (48, 1 << 19),
        ] {
            let tags = Tags::new(bits, ranks).unwrap();
            let Caps {
                max_tag,
                max_context,
                ..
            } = tags.caps();
            assert!(max_tag >= 32767 && max_context >= 4095 && tags.control.ilog2() < bits);
            let envelopes = |peers: &[PeerId], labels: &[i32]| {
                let mut all = Vec::new();
                for (context, &peer) in [0, max_context]
                    .into_iter()
                    .flat_map(|c| peers.iter().map(move |p| (c, p)))
                {
                    all.extend(labels.iter().map(|&tag| Envelope { context, peer, tag }));
                }
                all
            };
            let peers = [PeerId(0), PeerId(ranks - 1), PeerId::ANY];
            for message in envelopes(&peers[..2], &[0, max_tag]) {
                let tag = tags.encode(message.peer, &message) | tags.synchronous;
                assert_eq!(tags.decode(tag), message);
                for wanted in envelopes(&peers, &[0, max_tag, ANY_TAG]) {
                    let pattern = tags.pattern(&wanted);
                    let matches = |tag: u64| (tag ^ pattern.tag) & !pattern.ignore == 0;
                    assert_eq!(matches(tag), wanted.matches(&message));
                    assert!(!matches(tag | tags.control));
                }
            }
        }
    }

    #[test]
    fn tags_that_are_too_narrow_are_refused() {
        assert!(Tags::new(48, (1 << 19) + 1).is_err());
        assert!(Tags::new(0, 1).is_err());
    }

    #[test]
    fn an_address_is_read_back() {
        let bytes = b"0123456789abcdeftcp\0\x02\0\x07";
        let address = Address {
            lifeline: b"0123456789abcdef",
            provider: "tcp",
            endpoint: &[2, 0, 7],
        };
        assert_eq!(address.to_bytes(), bytes);
        assert_eq!(Address::parse(bytes), Some(address));
        assert_eq!(Address::parse(&bytes[..19]), None);
    }
}
