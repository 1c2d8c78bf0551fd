//! osc `rdma`: contiguous puts and gets are the mtl's own, and the rest are `pt2pt`'s messages.
//!
//! A window on one host goes further, so that its targets need do nothing: see `host`.

mod host;
mod memory;
mod regions;
mod remote;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use mica_datatype::data::Data;
use mica_datatype::raw::Buffer;
use mica_datatype::{Predefined, Rank, Result};
use mica_engine::ErrorKind;

use crate::component::RdmaParams;
use crate::operation::{Action, Operation, Place};
use crate::pt2pt::completion::Completion;
use crate::pt2pt::module::Module;
use crate::pt2pt::origin::Issue;
use crate::pt2pt::transfer::Transfer;
use crate::pt2pt::wire::WindowId;
use crate::sm::SharedControl;
use host::OneHost;
use remote::Remote;

pub struct Rdma {
    messages: Arc<Module>,
    remotes: Arc<[Remote]>,
    one_host: Option<OneHost>,
}

impl Rdma {
    /// The words that each rank needs in the control block: a ticket for each origin, and the table
    /// of a dynamic window's `regions`.
    pub fn control_words(ranks: usize, regions: Option<usize>) -> usize {
        ranks + regions.map_or(0, regions::words)
    }

    /// `keys` has each member's key, which is empty if its memory is not registered. With a control
    /// block, a dynamic window has room for so many `regions`.
    pub fn new(
        messages: Arc<Module>,
        keys: Vec<Vec<u8>>,
        control: Option<Arc<SharedControl>>,
        regions: Option<usize>,
        params: &RdmaParams,
    ) -> Self {
        let channel = messages.channel();
        let node_of = |rank: usize| channel.engine().node_of(channel.members[rank].peer);
        let own = node_of(channel.rank as usize);
        let remote = |(rank, key)| Remote::new(key, node_of(rank) == own);
        let remotes: Arc<[_]> = keys.into_iter().enumerate().map(remote).collect();
        let one_host =
            |control| OneHost::new(messages.clone(), remotes.clone(), control, regions, params);
        Self {
            one_host: control.map(one_host),
            messages,
            remotes,
        }
    }

    /// Like [`Module::access`].
    ///
    /// # Safety
    /// The operation's buffers stay valid until it is complete.
    pub unsafe fn access(
        &self,
        target: Rank,
        operation: &Operation,
        issue: Issue,
    ) -> Result<Option<Completion>> {
        // SAFETY: passed on from the caller.
        unsafe {
            if let Some(one_host) = &self.one_host {
                return one_host.access(target, operation, issue);
            }
            match self.as_run(target, operation) {
                Some((bytes, offset)) => self
                    .start(target, operation.action, bytes, offset)
                    .map(Some),
                None => self.messages.access(target, operation, issue),
            }
        }
    }

    /// The origin's bytes and the target's offset, if the mtl's put or get is the best way.
    fn as_run(&self, target: Rank, operation: &Operation) -> Option<(Buffer<'static>, isize)> {
        let (remote, origin) = (&self.remotes[target as usize], &self.messages.origin);
        let Operation {
            action,
            place,
            operand,
            result,
        } = operation;
        if action.is_atomic()
            || remote.key.is_empty()
            || remote.is_refused()
            || !place.datatype.is_contiguous()
        {
            return None;
        }
        // Within a host the mtl's way is a system call, which costs more than a short message. And
        // a lazy lock takes a message anyway.
        let is_message_cheaper = operation.length() <= origin.inline_limit
            && (remote.is_near || origin.link(target, |link| link.lazy_lock.is_some()));
        let first = result
            .unwrap_or(*operand)
            .contiguous()
            .filter(|_| !is_message_cheaper)?;
        Some((Buffer::bytes(first, operation.length()), place.offset))
    }

    /// Starts the mtl's put or get. If the mtl gives it back, it goes by messages after all.
    ///
    /// # Safety
    /// The bytes stay valid until it is complete.
    unsafe fn start(
        &self,
        target: Rank,
        action: Action,
        bytes: Buffer<'static>,
        offset: isize,
    ) -> Result<Completion> {
        self.messages.settle(target)?;
        let (messages, remotes) = (self.messages.clone(), self.remotes.clone());
        // SAFETY: passed on from the caller.
        let data = unsafe { Data::new(bytes) };
        let work = async move {
            let (channel, remote) = (messages.channel(), &remotes[target as usize]);
            let (engine, to) = (
                channel.engine(),
                channel.envelope(target, WindowId::payload_tag),
            );
            // SAFETY: the data outlasts this task, and the target's memory the epoch.
            let transfer = unsafe {
                Transfer::borrowing(data, 0..data.count).rdma(
                    engine,
                    !action.fetches(),
                    to,
                    &remote.key,
                    offset as u64,
                )
            };
            match transfer.wait(engine).await {
                Err(cause) if cause.kind() == ErrorKind::Unsupported => {
                    remote.refuse(target, &cause)
                }
                ended => return Ok(ended.map(drop)?),
            }
            let datatype = Cow::Borrowed(Predefined::Byte.datatype());
            let operation = Operation {
                action,
                place: Place {
                    offset,
                    count: data.count,
                    datatype,
                },
                operand: if action.fetches() {
                    Data::nothing()
                } else {
                    data
                },
                result: action.fetches().then_some(data),
            };
            let issue = Issue {
                is_passive: true,
                has_request: true,
            };
            // SAFETY: as above. The lock has been settled.
            let resend =
                |link: &mut _| unsafe { messages.origin.send_long(link, &operation, issue) };
            messages.origin.link(target, resend)?.wait().await
        };
        let completion = self.messages.channel().spawn(work);
        let add = |link: &mut crate::pt2pt::link::Link| link.add_transfer(completion.clone());
        self.messages.origin.link(target, add);
        Ok(completion)
    }

    /// Like [`Module::flush`].
    pub fn flush(&self, targets: &[Rank], is_remote: bool) -> Result<()> {
        let Some(one_host) = &self.one_host else {
            self.finish_transfers(targets);
            return self.messages.flush(targets, is_remote);
        };
        let flush = |result: Result<()>, &target| result.and(one_host.flush(target, is_remote));
        targets.iter().fold(Ok(()), flush)
    }

    /// Waits for the mtl's puts and gets to `targets`.
    pub fn finish_transfers(&self, targets: &[Rank]) {
        targets
            .iter()
            .for_each(|&it| self.messages.origin.finish_transfers(it));
    }

    /// # Safety
    /// The bytes stay valid until they are detached or the window is freed.
    pub unsafe fn attach(&self, bytes: Range<usize>) -> Result<()> {
        let regions = self.one_host.as_ref().and_then(|it| it.regions.as_ref());
        // SAFETY: passed on from the caller.
        regions.map_or(Ok(()), |it| unsafe { it.publish(bytes) })
    }

    pub fn detach(&self, start: usize) -> Result<()> {
        let regions = self.one_host.as_ref().and_then(|it| it.regions.as_ref());
        regions.map_or(Ok(()), |it| it.withdraw(start))
    }

    /// Deregisters this process's memory.
    pub fn close(&self) {
        let channel = self.messages.channel();
        let key = &self.remotes[channel.rank as usize].key;
        if !key.is_empty() {
            channel.engine().deregister(key);
        }
        (self.one_host.iter().flat_map(|it| &it.regions)).for_each(|it| it.deregister_all());
    }
}
