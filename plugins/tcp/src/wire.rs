//! What crosses a connection: the caller's [`Hello`], then frames both ways. All is little-endian.

use mica_framework::btl::Header;
use mica_framework::kit::Proof;
use mica_framework::{Host, Mac};
use zerocopy::little_endian::{U16, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The longest payload that a frame may announce.
pub const MOST_PAYLOAD: usize = 16 << 20;

const MAGIC: [u8; 8] = *b"micatcp1";
/// The purpose of the answer's proof. That of the hello's is [`MAGIC`].
const WELCOME: [u8; 8] = *b"tcp back";

/// The first bytes of a connection.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable)]
pub struct Hello {
    magic: [u8; 8],
    /// The caller's name.
    pub name: U64,
    /// Counts the calling module's connections, so that a hello cannot be used twice.
    pub serial: U64,
    /// Where the calling module listens. It tells a peer's modules apart, and lets it be called back.
    pub port: U16,
    /// The index of the calling module.
    pub module: U16,
    proof: Mac,
}

/// The called side of a connection. A proof holds for this side alone.
#[derive(Clone, Copy)]
pub struct Callee {
    pub name: u64,
    pub module: u16,
}

impl Hello {
    pub const SIZE: usize = size_of::<Self>();

    pub fn new(host: &Host, callee: Callee, module: u16, port: u16, serial: u64) -> Self {
        let mut hello = Self {
            magic: MAGIC,
            name: host.job().name.into(),
            serial: serial.into(),
            port: port.into(),
            module: module.into(),
            proof: Mac::default(),
        };
        hello.proof = hello.with_proof(MAGIC, callee, |proof| proof.code(host));
        hello
    }

    /// Whether a member of the job wrote it for `callee`.
    pub fn is_genuine(&self, host: &Host, callee: Callee) -> bool {
        self.magic == MAGIC && self.with_proof(MAGIC, callee, |it| it.holds(host, self.proof))
    }

    /// The header of the [`Kind::Welcome`] that answers it.
    pub fn answer(&self, host: &Host, callee: Callee) -> Header {
        Header::from_bytes(self.with_proof(WELCOME, callee, |proof| proof.code(host)))
    }

    fn with_proof<T>(&self, purpose: [u8; 8], callee: Callee, work: impl FnOnce(Proof) -> T) -> T {
        let fields = &self.as_bytes()[..Self::SIZE - size_of::<Mac>()];
        work(Proof {
            purpose,
            from: self.name.get(),
            to: callee.name,
            covers: &[fields, &callee.module.to_le_bytes()],
        })
    }
}

/// What a frame is for. Only the first two have a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A fragment.
    Data = 1,
    /// A fragment whose successors the sender's kernel holds until this one is acknowledged.
    Burst = 2,
    /// The called side's first frame.
    Welcome = 3,
    /// The last frame here: the rest follow on the other connection.
    Moved = 4,
    /// The last frame of a module that is closing.
    Goodbye = 5,
}

/// What precedes a payload: 4 bytes of length, 4 of kind, and the mtl's header.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prefix {
    pub kind: Kind,
    pub header: Header,
    pub len: usize,
}

impl Prefix {
    pub const SIZE: usize = 8 + Header::SIZE;

    #[inline]
    pub fn emit(self) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        bytes[..4].copy_from_slice(&(self.len as u32).to_le_bytes());
        bytes[4] = self.kind as u8;
        bytes[8..].copy_from_slice(&self.header.to_bytes());
        bytes
    }

    /// `None` if the kind is unknown, or the length is more than the kind allows.
    #[inline]
    pub fn parse(bytes: &[u8; Self::SIZE]) -> Option<Self> {
        let (kind, most) = match bytes[4..8] {
            [1, 0, 0, 0] => (Kind::Data, MOST_PAYLOAD),
            [2, 0, 0, 0] => (Kind::Burst, MOST_PAYLOAD),
            [3, 0, 0, 0] => (Kind::Welcome, 0),
            [4, 0, 0, 0] => (Kind::Moved, 0),
            [5, 0, 0, 0] => (Kind::Goodbye, 0),
            _ => return None,
        };
        let len = u32::from_le_bytes(*bytes.first_chunk()?) as usize;
        let header = Header::from_bytes(*bytes.last_chunk()?);
        (len <= most).then_some(Self { kind, header, len })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PREFIX: &[u8; 24] = b"\x02\x01\0\0\x02\0\0\0\x07\0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0";

    #[test]
    fn a_prefix_has_these_bytes() {
        let prefix = Prefix {
            kind: Kind::Burst,
            header: Header(7, 9),
            len: 258,
        };
        assert_eq!(&prefix.emit(), PREFIX);
        assert_eq!(Prefix::parse(PREFIX), Some(prefix));
    }

    #[test]
    fn a_hello_has_these_bytes() {
        let hello = Hello {
            magic: MAGIC,
            name: 3.into(),
            serial: 5.into(),
            port: 258.into(),
            module: 1.into(),
            proof: *b"0123456789abcdef",
        };
        let bytes = b"micatcp1\x03\0\0\0\0\0\0\0\x05\0\0\0\0\0\0\0\x02\x01\x01\x000123456789abcdef";
        assert_eq!(hello.as_bytes(), bytes);
    }
}
