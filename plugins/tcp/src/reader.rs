//! A stream of bytes into fragments. Between frames, a connection holds no buffer.

use std::io::{self, Read};

use mica_framework::btl::{Header, Inbox};
use mica_framework::{PeerId, UninitSlice};
use socket2::{MaybeUninitSlice, Socket};

use crate::wire::{Kind, Prefix};

/// From this size, the rest of a payload is read straight into its place.
const DIRECT: usize = 4096;
/// The size of a read that may meet a large payload, which would be copied twice.
const FIRST_READ: usize = 8192 + 256;
/// The size of a read in a stream of small frames.
const STREAM_READ: usize = 64 << 10;
/// What is read past a large payload: enough for the next prefix and little more.
const READ_AHEAD: usize = 256;
/// Reads for one connection in one turn, so that it cannot starve the others.
const READS_A_TURN: usize = 8;
const SPARE_BUFFERS: usize = 8;

/// The memory that a module's readers share.
pub struct Buffers {
    scratch: Box<[u8]>,
    /// For payloads that arrive in parts and have no landing.
    spare: Vec<Vec<u8>>,
}

impl Default for Buffers {
    fn default() -> Self {
        Self {
            scratch: vec![0; STREAM_READ].into(),
            spare: Vec::new(),
        }
    }
}

/// A payload that has arrived in part.
struct Body {
    header: Header,
    len: usize,
    filled: usize,
    place: Place,
}

enum Place {
    Landing,
    Buffer(Vec<u8>),
    /// The landing was withdrawn.
    Nowhere,
}

impl Body {
    /// Where the missing bytes go.
    fn rest<'a>(
        &'a mut self,
        from: PeerId,
        inbox: &'a mut Inbox<'_>,
    ) -> Option<&'a mut UninitSlice> {
        let missing = self.filled..self.len;
        match self.place {
            Place::Landing => {
                let landing = inbox.landing(from, self.header, self.len);
                if landing.is_none() {
                    self.place = Place::Nowhere;
                }
                landing
                    .filter(|it| it.len() >= self.len)
                    .map(|it| &mut it[missing])
            }
            Place::Buffer(ref mut buffer) => buffer.get_mut(missing).map(Into::into),
            Place::Nowhere => None,
        }
    }
}

/// The receiving half of a connection.
pub struct Reader {
    from: PeerId,
    /// The header of the welcome that must come first, until it has.
    awaited: Option<Header>,
    /// The start of a prefix, and its length so far.
    prefix: ([u8; Prefix::SIZE], usize),
    body: Option<Body>,
    /// The last read was of several small frames.
    is_streaming: bool,
    /// The sender's kernel may be holding frames until this side acknowledges.
    pub owes_ack: bool,
    /// `Moved` or `Goodbye`, once that has come.
    pub last_word: Option<Kind>,
}

impl Reader {
    pub fn new(from: PeerId, awaited: Option<Header>) -> Self {
        Self {
            from,
            awaited,
            prefix: ([0; _], 0),
            body: None,
            is_streaming: false,
            owes_ack: false,
            last_word: None,
        }
    }

    /// Whether the other end has shown that it is the peer.
    pub fn is_proven(&self) -> bool {
        self.awaited.is_none()
    }

    /// Reads what is there, a bounded amount, and returns the number of bytes. After an error or
    /// a [`last_word`](Self::last_word), the stream is over.
    #[inline]
    pub fn read(
        &mut self,
        stream: &Socket,
        buffers: &mut Buffers,
        inbox: &mut Inbox<'_>,
    ) -> io::Result<usize> {
        let mut total = 0;
        for _ in 0..READS_A_TURN {
            match self.read_once(stream, buffers, inbox) {
                Ok((0, _)) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok((got, asked)) => {
                    total += got;
                    if got < asked || self.last_word.is_some() {
                        break;
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(total)
    }

    /// One system call. Returns how many bytes it got, and how many it asked for.
    #[inline]
    fn read_once(
        &mut self,
        mut stream: &Socket,
        buffers: &mut Buffers,
        inbox: &mut Inbox<'_>,
    ) -> io::Result<(usize, usize)> {
        let Buffers { scratch, spare } = buffers;
        if let Some(body) = self.body.as_mut().filter(|body| body.len >= DIRECT)
            && let Some(rest) = body.rest(self.from, inbox)
        {
            let missing = rest.len();
            let parts = [rest, UninitSlice::new(&mut scratch[..READ_AHEAD])];
            // SAFETY: the kernel writes only bytes that have a value.
            let mut parts =
                parts.map(|it| MaybeUninitSlice::new(unsafe { it.as_uninit_slice_mut() }));
            let (got, _) = stream.recv_vectored(&mut parts)?;
            self.fill(got.min(missing), spare, inbox);
            self.consume(&scratch[..got.saturating_sub(missing)], spare, inbox)?;
            return Ok((got, missing + READ_AHEAD));
        }
        let asked = if self.is_streaming {
            STREAM_READ
        } else {
            FIRST_READ
        };
        let got = stream.read(&mut scratch[..asked])?;
        let frames = self.consume(&scratch[..got], spare, inbox)?;
        self.is_streaming = frames > 1 && got >= FIRST_READ;
        Ok((got, asked))
    }

    /// Handles bytes that were read into the scratch buffer, and counts the frames that begin.
    #[inline]
    fn consume(
        &mut self,
        mut bytes: &[u8],
        spare: &mut Vec<Vec<u8>>,
        inbox: &mut Inbox<'_>,
    ) -> io::Result<usize> {
        let mut frames = 0;
        while !bytes.is_empty() && self.last_word.is_none() {
            if let Some(body) = &mut self.body {
                let part;
                (part, bytes) = bytes.split_at(bytes.len().min(body.len - body.filled));
                if let Some(rest) = body.rest(self.from, inbox) {
                    rest[..part.len()].copy_from_slice(part);
                }
                self.fill(part.len(), spare, inbox);
            } else if let Some(prefix) = self.take_prefix(&mut bytes) {
                let prefix = Prefix::parse(&prefix).ok_or_else(malformed)?;
                self.begin(prefix, &mut bytes, spare, inbox)?;
                frames += 1;
            }
        }
        Ok(frames)
    }

    /// Takes a whole prefix from `bytes`, or else keeps the part that is there.
    #[inline]
    fn take_prefix(&mut self, bytes: &mut &[u8]) -> Option<[u8; Prefix::SIZE]> {
        let (kept, len) = &mut self.prefix;
        if let (0, Some((prefix, rest))) = (*len, bytes.split_first_chunk()) {
            *bytes = rest;
            return Some(*prefix);
        }
        let part = bytes.split_off(..bytes.len().min(Prefix::SIZE - *len))?;
        kept[*len..][..part.len()].copy_from_slice(part);
        *len = (*len + part.len()) % Prefix::SIZE;
        (*len == 0).then_some(*kept)
    }

    #[inline]
    fn begin(
        &mut self,
        Prefix { kind, header, len }: Prefix,
        bytes: &mut &[u8],
        spare: &mut Vec<Vec<u8>>,
        inbox: &mut Inbox<'_>,
    ) -> io::Result<()> {
        match (kind, self.awaited) {
            (Kind::Data | Kind::Burst, None) => {
                self.owes_ack = kind == Kind::Burst;
                match bytes.split_off(..len) {
                    Some(payload) => inbox.deliver(self.from, header, payload),
                    None => self.body = Some(self.body_for(header, len, spare, inbox)),
                }
            }
            (Kind::Moved | Kind::Goodbye, None) => self.last_word = Some(kind),
            (Kind::Welcome, Some(awaited)) if awaited == header => self.awaited = None,
            _ => return Err(malformed()),
        }
        Ok(())
    }

    fn body_for(
        &self,
        header: Header,
        len: usize,
        spare: &mut Vec<Vec<u8>>,
        inbox: &mut Inbox<'_>,
    ) -> Body {
        let place = if len >= DIRECT && inbox.landing(self.from, header, len).is_some() {
            Place::Landing
        } else {
            let mut buffer = spare.pop().unwrap_or_default();
            buffer.resize(buffer.len().max(len), 0);
            Place::Buffer(buffer)
        };
        Body {
            header,
            len,
            filled: 0,
            place,
        }
    }

    /// Notes that `count` more bytes of the body are in place, and hands it over if that is all.
    fn fill(&mut self, count: usize, spare: &mut Vec<Vec<u8>>, inbox: &mut Inbox<'_>) {
        let whole = self.body.take_if(|body| {
            body.filled += count;
            body.filled == body.len
        });
        let Some(body) = whole else { return };
        match body.place {
            Place::Landing => inbox.landed(self.from, body.header, body.len),
            Place::Buffer(buffer) => {
                inbox.deliver(self.from, body.header, &buffer[..body.len]);
                if spare.len() < SPARE_BUFFERS {
                    spare.push(buffer);
                }
            }
            Place::Nowhere => {}
        }
    }
}

fn malformed() -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        "the other end is not this job's",
    )
}
