//! osc `rdma` between hosts: the operations that a network card does without the target's CPU.

use std::borrow::Cow;
use std::sync::Arc;

use mica_datatype::op::Builtin;
use mica_datatype::raw::Buffer;
use mica_datatype::{Predefined, Rank, Result};
use mica_engine::ErrorKind;
use mica_framework::btl::Atomic;

use super::remote::Remote;
use crate::accumulate::element::is_integer;
use crate::operation::{Action, Operation, Place};
use crate::pt2pt::completion::Completion;
use crate::pt2pt::link::Link;
use crate::pt2pt::module::Module;
use crate::pt2pt::origin::Issue;
use crate::pt2pt::transfer::Transfer;
use crate::pt2pt::wire::WindowId;

/// The size of the mtl's atomics.
const WORD: usize = size_of::<u64>();

pub struct Fabric<'w> {
    pub messages: &'w Arc<Module>,
    pub remotes: &'w Arc<[Remote]>,
}

impl Fabric<'_> {
    /// Like [`Module::access`].
    pub fn access(
        &self,
        target: Rank,
        operation: &Operation,
        issue: Issue,
    ) -> Result<Option<Completion>> {
        let remote = &self.remotes[target as usize];
        if !remote.key.is_empty() && operation.place.datatype.is_contiguous() {
            if operation.action.is_atomic() {
                if self.atomic(target, operation)? {
                    return Ok(None);
                }
            } else if let Some(started) = self.copy(target, operation)? {
                return Ok(Some(started));
            }
        }
        self.messages.access(target, operation, issue)
    }

    /// Starts the mtl's put or get, if that is the best way. If the mtl gives it back, it goes by
    /// messages after all.
    fn copy(&self, target: Rank, operation: &Operation) -> Result<Option<Completion>> {
        let (remote, origin) = (&self.remotes[target as usize], &self.messages.origin);
        // Within a host the mtl's way is a system call, which costs more than a short message. And
        // a lazy lock takes a message anyway.
        let is_by_message = remote.is_refused()
            || operation.length() <= origin.inline_limit
                && (remote.is_near || origin.link(target, |link| link.lazy_lock.is_some()));
        let own = operation.result.unwrap_or(operation.operand);
        let Some(first) = own.contiguous().filter(|_| !is_by_message) else {
            return Ok(None);
        };
        self.messages.settle(target)?;
        let (action, count) = (operation.action, operation.length());
        let (offset, datatype) = (
            operation.place.offset,
            Cow::Borrowed(Predefined::Byte.datatype()),
        );
        let bytes = Buffer::bytes(first, count);
        let operand = bytes.slice(0, if action.fetches() { 0 } else { count });
        let (place, result) = (
            Place {
                offset,
                count,
                datatype,
            },
            action.fetches().then_some(bytes),
        );
        // SAFETY: these are the operation's own bytes, and it is complete only when this one is.
        let operation = unsafe { Operation::again(action, place, operand, result) };
        let (messages, remotes) = (self.messages.clone(), self.remotes.clone());
        let completion = self.messages.channel().spawn(async move {
            let (channel, remote) = (messages.channel(), &remotes[target as usize]);
            let (engine, to) = (
                channel.engine(),
                channel.envelope(target, WindowId::payload_tag),
            );
            let data = operation.result.unwrap_or(operation.operand);
            // SAFETY: the data outlasts this task, and the target's memory the epoch.
            let transfer = unsafe {
                let transfer = Transfer::borrowing(data, 0..count);
                transfer.rdma(engine, !action.fetches(), to, &remote.key, offset as u64)
            };
            match transfer.wait(engine).await {
                Err(cause) if cause.kind() == ErrorKind::Unsupported => {
                    remote.refuse(target, &cause)
                }
                ended => return Ok(ended.map(drop)?),
            }
            let issue = Issue {
                is_passive: true,
                has_request: true,
            };
            let resend = |link: &mut Link| messages.origin.send_long(link, &operation, issue);
            messages.origin.link(target, resend)?.wait().await
        });
        origin.link(target, |link| link.add_transfer(completion.clone()));
        Ok(Some(completion))
    }

    /// Does an operation by the mtl's atomic, if there is one for it, and waits for that.
    ///
    /// Such an atomic is atomic with the target processor's own, so it may be used within the
    /// target's atomic span. It is not ordered with messages, so none may be outstanding.
    fn atomic(&self, target: Rank, operation: &Operation) -> Result<bool> {
        let (remote, place) = (&self.remotes[target as usize], &operation.place);
        let element = place.datatype.predefined();
        if remote.lacks_atomics() || place.count != 1 || place.size() != WORD {
            return Ok(false);
        }
        let mut words = [[0; WORD]; 2];
        let given = operation.operand.size();
        operation
            .operand
            .read(0, &mut words.as_flattened_mut()[..given]);
        let [operand, expected] = words.map(u64::from_ne_bytes);
        let atomic = match operation.action {
            Action::CompareAndSwap => Atomic::compare_swap(expected, operand),
            Action::GetAccumulate(Builtin::Keep) => Atomic::add(0),
            Action::GetAccumulate(Builtin::Sum) if element.is_some_and(is_integer) => {
                Atomic::add(operand)
            }
            _ => return Ok(false),
        };
        let offset = place.offset as usize;
        let may = |link: &mut Link| link.atomic_span.contains(&offset) && !link.is_busy();
        if !offset.is_multiple_of(WORD) || !self.messages.origin.link(target, may) {
            return Ok(false);
        }
        let (channel, mut old) = (self.messages.channel(), [0; WORD]);
        let (engine, to) = (
            channel.engine(),
            channel.envelope(target, WindowId::payload_tag),
        );
        let room = mica_engine::Buffer::contiguous(old.as_mut_ptr(), WORD);
        let started = mica_engine::Operation::new();
        // SAFETY: it is waited for, and the target's memory outlasts the epoch.
        unsafe { engine.start_atomic(&started, to, room, &remote.key, offset as u64, atomic) };
        match engine.wait(&started) {
            Err(cause) if cause.kind() == ErrorKind::Unsupported => {
                remote.refuse_atomics(target, &cause);
                return Ok(false);
            }
            ended => ended?,
        };
        operation.result.inspect(|result| result.write(0, &old));
        Ok(true)
    }
}
