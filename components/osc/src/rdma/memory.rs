//! Another process's memory, reached by the mtl's put and get, each of which is waited for.
//! One that the mtl gives back goes by messages, so an accumulate never stops half done.

use std::borrow::Cow;
use std::ops::Range;

use mica_datatype::data::Data;
use mica_datatype::op::Builtin;
use mica_datatype::raw::Buffer;
use mica_datatype::{Rank, Result};
use mica_engine::ErrorKind;

use super::remote::Remote;
use crate::accumulate::apply_as;
use crate::operation::{Action, Operation, Place};
use crate::pt2pt::module::Module;
use crate::pt2pt::origin::Issue;
use crate::pt2pt::wire::WindowId;

/// The packed bytes of a place in another process.
pub struct RemoteMemory<'a> {
    pub messages: &'a Module,
    pub target: Rank,
    pub remote: &'a Remote,
    pub key: &'a [u8],
    /// The offset in the window at which the key's memory starts.
    pub base: usize,
    pub place: &'a Place<'a>,
}

impl RemoteMemory<'_> {
    pub fn read(&self, start: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the slice is valid to write.
        unsafe { self.copy(false, start, bytes.as_mut_ptr(), bytes.len()) }
    }

    pub fn write(&self, start: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the slice is valid to read.
        unsafe { self.copy(true, start, bytes.as_ptr(), bytes.len()) }
    }

    /// # Safety
    /// `length` bytes at `local` are valid to read if it `puts`, and otherwise to write.
    unsafe fn copy(&self, puts: bool, start: usize, local: *const u8, length: usize) -> Result<()> {
        let channel = self.messages.channel();
        let (engine, to) = (
            channel.engine(),
            channel.envelope(self.target, WindowId::payload_tag),
        );
        self.for_each_run(start..start + length, |offset, part| {
            let (offset, local) = (
                self.place.offset.wrapping_add(offset),
                local.wrapping_add(part.start),
            );
            if !self.remote.is_refused() {
                let buffer = mica_engine::Buffer::contiguous(local, part.len());
                let (operation, at) = (
                    mica_engine::Operation::new(),
                    (offset as usize - self.base) as u64,
                );
                // SAFETY: the operation is waited for, and the target's memory outlasts the epoch.
                unsafe {
                    match puts {
                        true => engine.start_put(&operation, to, buffer, self.key, at),
                        false => engine.start_get(&operation, to, buffer, self.key, at),
                    }
                }
                match engine.wait(&operation) {
                    Err(cause) if cause.kind() == ErrorKind::Unsupported => {
                        self.remote.refuse(self.target, &cause)
                    }
                    ended => return Ok(ended.map(drop)?),
                }
            }
            // A put or get can be repeated, and a target does those without its accumulate lock.
            let (bytes, count) = (Buffer::bytes(local, part.len()), part.len());
            let place = Place {
                offset,
                count,
                datatype: Cow::Borrowed(bytes.datatype),
            };
            // SAFETY: the bytes are a part of `local`, and the operation is flushed here.
            let operation = unsafe {
                match puts {
                    true => Operation::again(Action::Put, place, bytes, None),
                    false => Operation::again(Action::Get, place, bytes.slice(0, 0), Some(bytes)),
                }
            };
            let issue = Issue {
                is_passive: true,
                has_request: false,
            };
            let issued = self.messages.access(self.target, &operation, issue);
            issued.and(self.messages.flush(&[self.target], true))
        })
    }

    /// Visits the offset of each run that holds some of the `packed` bytes, and which of them.
    fn for_each_run(
        &self,
        packed: Range<usize>,
        mut visit: impl FnMut(isize, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        if self.place.datatype.is_contiguous() {
            return visit(packed.start as isize, 0..packed.len());
        }
        let (mut done, mut result) = (0, Ok(()));
        self.place.datatype.walk(packed, &mut |runs| {
            for offset in runs.offsets() {
                result = result
                    .clone()
                    .and_then(|()| visit(offset, done..done + runs.length));
                done += runs.length;
            }
        });
        result
    }

    /// Reads, combines and writes back. It goes run by run, so that an element which the datatype
    /// names twice gets both operands.
    pub fn accumulate(
        &self,
        action: Action,
        start: usize,
        operand: &[u8],
        result: &mut [u8],
    ) -> Result<()> {
        let is_swap = matches!(action, Action::CompareAndSwap);
        let length = if is_swap {
            result.len()
        } else {
            operand.len().max(result.len())
        };
        let mut bytes = Vec::new();
        let mut update = |part: Range<usize>| {
            let cut = |length: usize| part.start.min(length)..part.end.min(length);
            let operand = if is_swap {
                operand
            } else {
                &operand[cut(operand.len())]
            };
            let fetched = cut(result.len());
            bytes.resize(part.len(), 0);
            if !matches!(action, Action::Accumulate(Builtin::Replace)) {
                self.read(start + part.start, &mut bytes)?;
            }
            let target = (Data::of(&mut bytes), 0);
            apply_as(
                action,
                &self.place.datatype,
                target,
                operand,
                &mut result[fetched.clone()],
            )?;
            let changed = operand.len().min(part.len());
            if changed > 0 && bytes != result[fetched] {
                self.write(start + part.start, &bytes[..changed])?;
            }
            Ok(())
        };
        // An element with a gap may lie in two runs.
        match self.place.datatype.element().map(|it| it.datatype()) {
            Some(element) if !element.is_contiguous() => {
                let mut starts = (0..length).step_by(element.size());
                starts.try_for_each(|at| update(at..at + element.size()))
            }
            _ => self.for_each_run(start..start + length, |_, part| update(part)),
        }
    }
}
