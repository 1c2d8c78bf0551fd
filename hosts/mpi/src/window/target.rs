//! The task that serves the other processes' requests to this one's memory.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::locks::{LockKind, LockQueue, Mode};
use super::wire::{self, Action, Place, Request};
use super::{Flavor, Inner};
use crate::collective::data::Data;
use crate::error::error;
use crate::op::{Builtin, Kernel};
use crate::raw::{Buffer, Transfer};
use crate::{ANY_SOURCE, Rank, Result, Status, Tag, lock};

/// What the task shares with the program's threads.
#[derive(Default)]
pub(super) struct Served {
    pub attached: Mutex<Attached>,
    /// How many origins have completed their access in the current exposure epoch.
    pub completions: AtomicUsize,
    /// How the task ended.
    pub end: OnceLock<Result<()>>,
}

/// The memory of a dynamic window: the end of each piece by its start.
#[derive(Default)]
pub(super) struct Attached(BTreeMap<usize, usize>);

impl Attached {
    pub fn attach(&mut self, bytes: Range<usize>) -> Result<()> {
        let last_before = self.0.range(..bytes.end).next_back();
        if last_before.is_some_and(|(_, &end)| end > bytes.start) {
            return Err(error!(
                RmaAttach,
                "the memory {bytes:#x?} overlaps some that is attached"
            ));
        }
        let end = self.0.entry(bytes.start).or_insert(bytes.end);
        *end = bytes.end.max(*end);
        Ok(())
    }

    pub fn detach(&mut self, start: usize) -> Result<()> {
        let unknown = || error!(Base, "no memory is attached at base {start:#x}");
        self.0.remove(&start).map(drop).ok_or_else(unknown)
    }

    fn contains(&self, bytes: Range<isize>) -> bool {
        let (mut start, end) = (bytes.start as usize, bytes.end as usize);
        // The bytes may run on through pieces that adjoin.
        while start < end {
            match self.0.range(..=start).next_back() {
                Some((_, &piece_end)) if piece_end > start => start = piece_end,
                _ => return false,
            }
        }
        bytes.start >= 0
    }
}

pub(super) async fn serve(window: Arc<Inner>) {
    let mut server = Server {
        window: &window,
        local: LockQueue::default(),
        global: LockQueue::default(),
        refused: BTreeSet::new(),
    };
    let end = server.run().await;
    window.served.end.get_or_init(|| end);
}

struct Server<'w> {
    window: &'w Inner,
    local: LockQueue,
    /// Only one rank is asked for it.
    global: LockQueue,
    /// The origins that have yet to hear that an access of theirs was refused.
    refused: BTreeSet<Rank>,
}

impl Server<'_> {
    async fn run(&mut self) -> Result<()> {
        let mut inbox = vec![0; wire::INBOX_BYTES];
        loop {
            let status = self
                .receive(Data::of(&mut inbox), ANY_SOURCE, wire::REQUEST)
                .await?;
            let Some(origin) = self.window.comm.group().rank_of(status.source as u32) else {
                continue;
            };
            let result = match Request::parse(&inbox[..status.bytes]) {
                Ok((Request::Stop, _)) if origin == self.window.comm.rank() => return Ok(()),
                Ok((Request::Long(length), _)) => self.handle_long(origin, length).await,
                Ok((request, payload)) => self.handle(origin, request, payload).await,
                Err(error) => Err(error),
            };
            // One origin's fault, or its loss, does not keep the others from being served.
            if result.is_err() {
                self.refused.insert(origin);
            }
        }
    }

    async fn handle_long(&mut self, origin: Rank, length: usize) -> Result<()> {
        let mut message = vec![0; length.min(wire::DESCRIPTION_BYTES)];
        self.receive(Data::of(&mut message), origin, wire::PAYLOAD)
            .await?;
        let (request, payload) = Request::parse(&message)?;
        self.handle(origin, request, payload).await
    }

    async fn handle(&mut self, origin: Rank, request: Request, payload: &[u8]) -> Result<()> {
        match request {
            Request::Access(action, place) => match self.locate(action, &place) {
                Some(data) => self.access(origin, action, &place, data, payload).await?,
                None => self.refuse(origin, action, &place, payload).await?,
            },
            Request::Lock(mode) => self.update_lock(mode, |it| it.ask(origin, mode)),
            Request::Insist(mode, waited) => self.update_lock(mode, |it| it.insist(origin, waited)),
            Request::Withdraw => {
                let mode = Mode::Local(LockKind::Exclusive);
                if self.local.withdraw(origin) {
                    self.window.comm.post(origin, wire::grant_tag(mode), &[0]);
                }
                self.update_lock(mode, |_| ());
            }
            Request::Recall => self.window.on_recall(),
            Request::Return => {
                self.update_lock(Mode::Global(LockKind::Shared), |it| it.release(origin))
            }
            Request::Unlock => {
                self.update_lock(Mode::Local(LockKind::Shared), |it| it.release(origin));
                self.confirm(origin).await?;
            }
            Request::Confirm => self.confirm(origin).await?,
            Request::Complete => {
                self.window
                    .served
                    .completions
                    .fetch_add(1, Ordering::Release);
            }
            Request::Long(_) | Request::Stop => {
                return Err(error!(Intern, "a request is out of place"));
            }
        }
        Ok(())
    }

    /// Changes the lock of `mode`'s level, and tells those whose turn has come.
    fn update_lock(&mut self, mode: Mode, change: impl FnOnce(&mut LockQueue)) {
        let is_global = matches!(mode, Mode::Global(_));
        let queue = if is_global {
            &mut self.global
        } else {
            &mut self.local
        };
        change(queue);
        while let Some(origin) = queue.grant() {
            self.window.comm.post(origin, wire::grant_tag(mode), &[]);
        }
        while is_global && let Some(holder) = queue.recall() {
            self.window.tell(holder, &Request::Recall);
        }
    }

    async fn confirm(&mut self, origin: Rank) -> Result<()> {
        let mut refused = [u8::from(self.refused.remove(&origin))];
        self.send(Data::of(&mut refused), origin, wire::REPLY).await
    }

    /// The memory that a request names, if all of that is in the window and fits its payload.
    fn locate<'p>(&self, action: Action, place: &'p Place) -> Option<Data<'p>> {
        let size = place.count.checked_mul(place.datatype.size())?;
        let fits = match action {
            Action::CompareAndSwap => size <= 16 && place.payload == 2 * size,
            _ => place.payload <= size,
        };
        let inside = match self.window.flavor {
            Flavor::Dynamic => self.is_attached(place),
            _ => self.window.own().contains(&place.span()),
        };
        let address = self.window.base.wrapping_add_signed(place.offset);
        let address = std::ptr::with_exposed_provenance::<u8>(address);
        // SAFETY: the data lies in the window's memory, which is valid until the task has stopped.
        (fits && inside)
            .then(|| unsafe { Data::new(Buffer::new(address, place.count, &place.datatype)) })
    }

    fn is_attached(&self, place: &Place) -> bool {
        let attached = lock(&self.window.served.attached);
        if attached.contains(place.span()) {
            return true;
        }
        // A datatype may pick its data from several pieces.
        let mut inside = true;
        place.datatype.for_each_run(place.count, |offset, length| {
            let start = place.offset.saturating_add(offset);
            inside &= attached.contains(start..start.saturating_add_unsigned(length));
        });
        inside
    }

    /// `inline` is the payload, unless that follows.
    async fn access(
        &self,
        origin: Rank,
        action: Action,
        place: &Place,
        data: Data<'_>,
        inline: &[u8],
    ) -> Result<()> {
        if action.has_reply() {
            self.send(data, origin, wire::REPLY).await?;
        }
        let follows = inline.len() != place.payload;
        match action {
            Action::Get => {}
            Action::Put if follows => drop(self.receive(data, origin, wire::PAYLOAD).await?),
            Action::Put => data.write(0, inline),
            Action::Accumulate { op, .. } if follows => {
                let mut piece = Vec::new();
                for bytes in place.pieces() {
                    piece.resize(bytes.len(), 0);
                    self.receive(Data::of(&mut piece), origin, wire::PAYLOAD)
                        .await?;
                    accumulate(op, &piece, data, bytes.start)?;
                }
            }
            Action::Accumulate { op, .. } => accumulate(op, inline, data, 0)?,
            Action::CompareAndSwap => {
                let (new, expected) = inline.split_at(inline.len() / 2);
                let present = &mut [0; 16][..data.size()];
                data.read(0, present);
                if present == expected {
                    data.write(0, new);
                }
            }
        }
        Ok(())
    }

    /// Does nothing, with all the messages that the access would have taken.
    async fn refuse(
        &mut self,
        origin: Rank,
        action: Action,
        place: &Place,
        inline: &[u8],
    ) -> Result<()> {
        if action.has_reply() {
            self.send(Data::nothing(), origin, wire::REPLY).await?;
        } else {
            self.refused.insert(origin);
        }
        let following = match action {
            _ if inline.len() == place.payload => 0,
            Action::Put => 1,
            _ => place.pieces().size_hint().0,
        };
        for _ in 0..following {
            match self.receive(Data::nothing(), origin, wire::PAYLOAD).await {
                Err(error) if error.class() != crate::ErrorClass::Truncate => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    async fn send(&self, data: Data<'_>, to: Rank, tag: Tag) -> Result<()> {
        let (engine, envelope) = (
            self.window.comm.engine(),
            self.window.comm.envelope_to(to, tag)?,
        );
        if data
            .as_slice()
            .is_some_and(|bytes| engine.try_send(envelope, bytes))
        {
            return Ok(());
        }
        // SAFETY: the data is valid until this ends, and only a closing engine drops the task sooner.
        unsafe { Transfer::send(engine, envelope, *data) }
            .await
            .map(drop)
    }

    async fn receive(&self, data: Data<'_>, from: Rank, tag: Tag) -> Result<Status> {
        let comm = &self.window.comm;
        let envelope = comm.envelope_from(from, tag)?;
        // SAFETY: as for a send.
        unsafe { Transfer::receive(comm.engine(), envelope, *data) }.await
    }
}

/// Combines `operand` into the packed bytes of `data` from `offset` on, which it fits.
fn accumulate(op: Builtin, operand: &[u8], data: Data, offset: usize) -> Result<()> {
    match op {
        Builtin::Keep => {}
        Builtin::Replace => data.write(offset, operand),
        _ => Kernel::new(op, data.datatype)?.accumulate(operand, data, offset),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attached_pieces_may_adjoin_but_not_overlap() {
        let mut attached = Attached::default();
        for piece in [100..200, 200..300, 400..500] {
            attached.attach(piece).unwrap();
        }
        for overlapping in [50..101, 150..160, 299..400, 0..1000] {
            assert!(attached.attach(overlapping).is_err());
        }
        assert!(attached.contains(100..300) && attached.contains(499..500));
        assert!(!attached.contains(99..101) && !attached.contains(250..450));
        assert!(!attached.contains(-8..150));
        attached.detach(200).unwrap();
        assert!(attached.detach(200).is_err() && !attached.contains(100..201));
    }
}
