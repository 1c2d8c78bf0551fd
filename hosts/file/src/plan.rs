//! An access once it is checked: its place in the file, and its memory.

use std::ops::Range;
use std::sync::Arc;

use mica_api::raw::{Buffer, Region};
use mica_api::{Result, Status};

use crate::Direction;
use crate::hints::Hints;
use crate::view::{Mapping, Span};

/// An access that has been checked and has its place.
///
/// Only `File::plan` makes one, whose caller vouches for the memory until the plan is dropped.
pub(crate) struct Plan {
    pub direction: Direction,
    pub view: Arc<Mapping>,
    pub span: Span,
    pub hints: Hints,
    pub is_atomic: bool,
    pub is_collective: bool,
    /// The span's bytes, as the file stores them.
    pub memory: Region,
    /// If the representation differs: what `memory` points to, and the program's buffer.
    pub conversion: Option<(Vec<u8>, Region)>,
    /// Device memory is staged as memory with gaps is, by copies that may fail.
    pub failures: mica_datatype::accelerator::Failures,
}

impl Plan {
    /// Puts a buffer in the file's representation in the place of the program's, if they differ.
    pub fn convert(&mut self) -> Result<()> {
        if let Some(converter) = &self.view.converter {
            let mut stored = converter.room_for(self.memory.buffer())?;
            if self.direction == Direction::Write {
                // SAFETY: a plan's memory is valid.
                unsafe { converter.store(self.memory.buffer(), &mut stored) }?;
            }
            let memory = Buffer::bytes(stored.as_mut_ptr(), stored.len()).into();
            self.conversion = Some((stored, std::mem::replace(&mut self.memory, memory)));
        }
        self.view.check_length(self.memory.buffer().size())
    }

    /// Converts what a read has brought, and gives the status.
    pub fn finish(self, moved: usize) -> Result<Status> {
        let bytes = match (self.conversion, &self.view.converter, self.direction) {
            (Some((_, buffer)), _, Direction::Write) => buffer.buffer().size(),
            // SAFETY: a plan's memory is valid.
            (Some((mut stored, buffer)), Some(converter), Direction::Read) => unsafe {
                converter.load(buffer.buffer(), &mut stored[..moved])?
            },
            _ => moved,
        };
        self.failures.check()?;
        Ok(Status {
            bytes,
            ..Status::EMPTY
        })
    }

    pub fn is_contiguous(&self) -> bool {
        self.memory.buffer().contiguous().is_some()
    }

    /// The bytes for some of the span's positions, side by side: in the plan's memory if they lie so
    /// there, or else in `spare`. What a read puts there must then be [delivered](Self::deliver).
    pub fn packed(&self, positions: &Range<u64>, spare: &mut Vec<u8>) -> *mut u8 {
        let (buffer, bytes) = (self.memory.buffer(), self.within(positions));
        if let Some(start) = buffer.contiguous() {
            return start.wrapping_add(bytes.start);
        }
        spare.resize(bytes.len(), 0);
        if self.direction == Direction::Write {
            // SAFETY: a plan's memory is valid, and has the span's bytes.
            unsafe { buffer.pack(bytes.start, spare) };
        }
        spare.as_mut_ptr()
    }

    /// Completes the read of these positions, which start where those of [`packed`](Self::packed) did.
    pub fn deliver(&self, positions: &Range<u64>, spare: &[u8]) {
        if self.direction == Direction::Read && !self.is_contiguous() {
            let bytes = self.within(positions);
            // SAFETY: a plan's memory is valid, and has the span's bytes.
            unsafe {
                self.memory
                    .buffer()
                    .unpack(bytes.start, &spare[..bytes.len()])
            };
        }
    }

    fn within(&self, positions: &Range<u64>) -> Range<usize> {
        let Range { start, end } = self.span.positions;
        assert!(start <= positions.start && positions.end <= end);
        (positions.start - start) as usize..(positions.end - start) as usize
    }
}
