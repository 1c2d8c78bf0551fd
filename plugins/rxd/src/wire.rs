//! A datagram is a [`Head`], a MAC, and a body. All is little-endian.
//!
//! The body of a datagram with [`DATA`] is one segment. A fragment is a run of segments, of which
//! the first begins with a [`Start`]; an empty segment is the sender's last. Any other body is a
//! bitmap: bit `n` says that segment `ack + n` has arrived.

use mica_framework::Mac;
use mica_framework::btl::Header;
use mica_framework::kit::{Keys, Proof};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The body is a segment.
pub const DATA: u16 = 1;
/// Acknowledge this at once.
pub const URGENT: u16 = 2;
/// The sender's timer has run out: answer to the address that this came from.
pub const PROBE: u16 = 4;
/// Segments past `ack` have arrived, and this datagram does not list them.
pub const UNLISTED: u16 = 8;

/// The most segments that one peer may have outstanding.
pub const MOST_SEGMENTS: usize = 1024;
/// The longest bitmap.
pub const BITMAP: usize = MOST_SEGMENTS / 8;
/// What precedes a body.
pub const OVERHEAD: usize = size_of::<Head>() + size_of::<Mac>();

const MAGIC: [u8; 4] = *b"rxd1";

/// The part of a head that the protocol reads and writes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
pub struct Control {
    /// Counts the sender's datagrams to this peer from 1. A repeated segment gets a new number.
    pub number: U64,
    /// The highest `number` that the sender has seen.
    pub echo: U64,
    /// The segment's place in the stream.
    pub sequence: U64,
    /// The first segment that the sender is missing.
    pub ack: U64,
    pub flags: U16,
}

impl Control {
    pub fn has(&self, flag: u16) -> bool {
        self.flags.get() & flag != 0
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable)]
pub struct Head {
    magic: [u8; 4],
    pub from: U64,
    pub to: U64,
    pub control: Control,
    /// The length of the body.
    len: U16,
}

impl Head {
    pub fn new(from: u64, to: u64, control: Control, body: &[u8]) -> Self {
        Self {
            magic: MAGIC,
            from: from.into(),
            to: to.into(),
            control,
            len: (body.len() as u16).into(),
        }
    }

    /// The head and its MAC.
    #[inline]
    pub fn seal(&self, body: &[u8], keys: &impl Keys) -> [u8; OVERHEAD] {
        let mut sealed = [0; OVERHEAD];
        let (head, code) = sealed.split_at_mut(size_of::<Self>());
        head.copy_from_slice(self.as_bytes());
        code.copy_from_slice(&self.with_proof(body, |proof| proof.code(keys)));
        sealed
    }

    /// Takes a genuine datagram from the front of `bytes`, where the kernel may have joined several.
    #[inline]
    pub fn open<'a>(bytes: &mut &'a [u8], keys: &impl Keys) -> Option<(Self, &'a [u8])> {
        let (head, code) = Self::split(bytes)?;
        let body = bytes.split_off(..head.len.get().into())?;
        head.is_genuine(code, body, keys).then_some((head, body))
    }

    /// Reads the start of a datagram, as an ICMP error quotes it.
    pub fn open_quoted(mut bytes: &[u8], keys: &impl Keys) -> Option<Self> {
        let (head, code) = Self::split(&mut bytes)?;
        head.is_genuine(code, bytes, keys).then_some(head)
    }

    #[inline]
    fn split(bytes: &mut &[u8]) -> Option<(Self, Mac)> {
        let (head, rest) = Self::read_from_prefix(bytes).ok()?;
        let (code, rest) = rest.split_first_chunk()?;
        *bytes = rest;
        Some((head, *code))
    }

    #[inline]
    fn is_genuine(&self, code: Mac, body: &[u8], keys: &impl Keys) -> bool {
        self.magic == MAGIC
            && (self.control.has(DATA) || body.len() <= BITMAP)
            && self.with_proof(body, |proof| proof.holds(keys, code))
    }

    /// Without a bitmap, the proof fits one block of the hash.
    #[inline]
    fn with_proof<T>(&self, body: &[u8], work: impl FnOnce(Proof) -> T) -> T {
        // Payloads are not covered, just as those of a TCP connection are not.
        let bitmap = if self.control.has(DATA) { &[] } else { body };
        work(Proof {
            purpose: *b"rxd head",
            from: self.from.get(),
            to: self.to.get(),
            covers: &[self.control.as_bytes(), self.len.as_bytes(), bitmap],
        })
    }
}

/// The first bytes of a fragment.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct Start {
    header: [u8; Header::SIZE],
    len: U32,
}

impl Start {
    /// The longest payload.
    const MOST: usize = 0x4_0000;

    pub fn new(header: Header, len: usize) -> Self {
        Self {
            header: header.to_bytes(),
            len: (len as u32).into(),
        }
    }

    /// The fragment's header and length, and what the segment has of its payload.
    #[inline]
    pub fn parse(segment: &[u8]) -> Option<(Header, usize, &[u8])> {
        let (start, part) = Self::read_from_prefix(segment).ok()?;
        let len = start.len.get() as usize;
        (part.len() <= len && len <= Self::MOST)
            .then(|| (Header::from_bytes(start.header), len, part))
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{DefaultHasher, Hasher};

    use super::*;

    fn mac(message: &[u8]) -> Mac {
        let mut hasher = DefaultHasher::new();
        hasher.write(message);
        u128::from(hasher.finish()).to_le_bytes()
    }

    fn head(flags: u16, body: &[u8]) -> Head {
        let control = Control {
            number: 3.into(),
            echo: 4.into(),
            sequence: 5.into(),
            ack: 6.into(),
            flags: flags.into(),
        };
        Head::new(1, 2, control, body)
    }

    #[test]
    fn a_head_has_these_bytes() {
        let sealed = head(DATA | URGENT, &[0; 258]).seal(&[], &|_: &[u8]| *b"the sixteen code");
        let bytes = b"rxd1\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\x04\0\0\0\0\0\0\0\
                      \x05\0\0\0\0\0\0\0\x06\0\0\0\0\0\0\0\x03\0\x02\x01the sixteen code";
        assert_eq!(&sealed, bytes);
    }

    #[test]
    fn a_start_has_these_bytes() {
        let bytes = b"\x07\0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0\x02\x01\0\0ab";
        assert_eq!(Start::new(Header(7, 9), 258).as_bytes(), &bytes[..20]);
        assert_eq!(Start::parse(bytes), Some((Header(7, 9), 258, &b"ab"[..])));
        assert_eq!(
            Start::parse(Start::new(Header(7, 9), 1 << 30).as_bytes()),
            None
        );
    }

    #[test]
    fn joined_datagrams_come_apart() {
        let datagram = |body: &[u8]| [&head(DATA, body).seal(body, &mac), body].concat();
        let joined = [datagram(b"first"), datagram(b"second")].concat();
        let mut rest = &joined[..];
        let bodies = std::iter::from_fn(|| Some(Head::open(&mut rest, &mac)?.1));
        assert!(bodies.eq([&b"first"[..], b"second"]));
    }

    #[test]
    fn any_change_to_an_acknowledgement_is_refused() {
        let mut random = fastrand::Rng::with_seed(1);
        let genuine = [&head(0, b"bitmap").seal(b"bitmap", &mac)[..], b"bitmap"].concat();
        assert!(Head::open(&mut &genuine[..], &mac).is_some());
        for _ in 0..10_000 {
            let mut bytes = genuine.clone();
            bytes.resize(400, 0);
            bytes[random.usize(..genuine.len())] ^= random.u8(1..);
            assert!(Head::open(&mut &bytes[..random.usize(..400)], &mac).is_none());
        }
    }
}
