//! Segments, in order, back into fragments.

use mica_framework::PeerId;
use mica_framework::btl::{Header, Inbox};

use crate::wire::Start;

/// A fragment of which some segments have arrived.
struct Partial {
    header: Header,
    len: usize,
    filled: usize,
    has_landing: bool,
}

pub struct Assembly {
    from: PeerId,
    partial: Option<Partial>,
    /// Collects a fragment that has no landing.
    buffer: Vec<u8>,
    has_ended: bool,
}

impl Assembly {
    pub fn new(from: PeerId) -> Self {
        Self {
            from,
            partial: None,
            buffer: Vec::new(),
            has_ended: false,
        }
    }

    /// Whether the stream is over: by its last segment, or by one that makes no sense.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    #[inline]
    pub fn add(&mut self, segment: &[u8], inbox: &mut Inbox<'_>) {
        if !self.has_ended {
            self.has_ended = self.try_add(segment, inbox).is_none();
        }
    }

    #[inline]
    fn try_add(&mut self, mut part: &[u8], inbox: &mut Inbox<'_>) -> Option<()> {
        let mut partial = match self.partial.take() {
            Some(partial) => partial,
            None => {
                let (header, len);
                (header, len, part) = Start::parse(part)?;
                if part.len() == len {
                    inbox.deliver(self.from, header, part);
                    return Some(());
                }
                Partial {
                    header,
                    len,
                    filled: 0,
                    has_landing: inbox.landing(self.from, header, len).is_some(),
                }
            }
        };
        let Partial {
            header,
            len,
            filled,
            ..
        } = partial;
        partial.filled = Some(filled + part.len()).filter(|&end| end <= len)?;
        let is_whole = partial.filled == len;
        if !partial.has_landing {
            self.buffer.extend_from_slice(part);
            if is_whole {
                inbox.deliver(self.from, header, &self.buffer);
                self.buffer.clear();
            }
        } else if let Some(landing) = inbox.landing(self.from, header, len) {
            landing[filled..partial.filled].copy_from_slice(part);
            if is_whole {
                inbox.landed(self.from, header, len);
            }
        }
        self.partial = (!is_whole).then_some(partial);
        Some(())
    }
}
