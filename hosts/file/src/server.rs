//! The task at a file's rank 0 that keeps the shared file pointer and the locks of atomic mode.
//!
//! The engine's service thread polls it too, so it answers while rank 0 computes.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use mica_api::raw::{self, Transfer};
use mica_api::{ANY_SOURCE, BufferMut, Communicator, Rank, Result, Tag};
use mica_engine::Drive;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Direction;
use crate::worker::Caller;

/// The tag of requests. Those of `shares` follow it, and then those of replies.
const REQUEST: Tag = 0;
const REPLIES: Range<Tag> = 8..32_000;

const ADVANCE: u32 = 0;
const LOCK_TO_READ: u32 = 1;
const LOCK_TO_WRITE: u32 = 2;
const UNLOCK: u32 = 3;
const LEAVE: u32 = 4;

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Request {
    kind: u32,
    /// The tag of the reply, which also names a lock.
    reply_tag: Tag,
    /// An epoch and a distance, or the start and the end of a lock.
    operands: [u64; 2],
}

/// The time between two collective calls that set the shared file pointer. The server only sums the
/// advances within an epoch, so setting the pointer needs no message to it.
#[derive(Clone, Copy)]
pub(crate) struct Epoch {
    number: u64,
    start: u64,
}

impl Epoch {
    pub fn starting_at(start: u64) -> Self {
        Self { number: 0, start }
    }

    pub fn restart_at(&mut self, start: u64) {
        (self.number, self.start) = (self.number + 1, start);
    }
}

/// One process's connection to the server, which ends when all of these have been dropped.
pub(crate) struct Client {
    comm: Communicator,
    next_reply: AtomicU32,
    has_server: OnceLock<()>,
}

/// A lock on a range of bytes, held until it is dropped.
pub(crate) struct Lock<'c>(&'c Client, Tag);

impl Client {
    pub fn new(comm: &Communicator) -> Self {
        let client = Self {
            comm: comm.clone(),
            next_reply: AtomicU32::new(0),
            has_server: OnceLock::new(),
        };
        // A process that is alone can start the server when it first needs one.
        if comm.size() > 1 {
            client.start_server();
        }
        client
    }

    fn start_server(&self) {
        self.has_server.get_or_init(|| {
            if self.comm.rank() == 0 {
                let comm = self.comm.clone();
                // It fails only if the job does, and then the clients' receives fail too.
                let task = async move { drop(serve(&comm).await) };
                self.comm.engine().spawn(task, Drive::Always);
            }
        });
    }

    /// Moves the shared file pointer by `bytes`, and gives the position at which it was.
    pub fn advance(&self, caller: Caller<'_>, epoch: Epoch, bytes: u64) -> Result<u64> {
        let (_, before) = self.ask(caller, ADVANCE, [epoch.number, bytes])?;
        Ok(epoch.start.saturating_add(before))
    }

    /// Waits for the earlier accesses that conflict with one to these bytes.
    pub fn lock(
        &self,
        caller: Caller<'_>,
        direction: Direction,
        bytes: &Range<u64>,
    ) -> Result<Lock<'_>> {
        let kind = match direction {
            Direction::Read => LOCK_TO_READ,
            Direction::Write => LOCK_TO_WRITE,
        };
        let (reply_tag, _) = self.ask(caller, kind, [bytes.start, bytes.end])?;
        Ok(Lock(self, reply_tag))
    }

    fn ask(&self, caller: Caller<'_>, kind: u32, operands: [u64; 2]) -> Result<(Tag, u64)> {
        self.start_server();
        let number = self.next_reply.fetch_add(1, Relaxed) % REPLIES.len() as u32;
        let (reply_tag, mut reply) = (REPLIES.start + number as Tag, 0u64);
        let from = self.comm.envelope_from(0, reply_tag)?;
        // SAFETY: the transfer is waited for below.
        let receive = unsafe { Transfer::receive(self.comm.engine(), from, reply.as_raw_mut()) };
        self.tell(kind, reply_tag, operands);
        caller.wait(receive).map(|_| (reply_tag, reply))
    }

    fn tell(&self, kind: u32, reply_tag: Tag, operands: [u64; 2]) {
        let request = Request {
            kind,
            reply_tag,
            operands,
        };
        self.comm.post(0, REQUEST, request.as_bytes());
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        self.0.tell(UNLOCK, self.1, [0; 2]);
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if self.has_server.get().is_some() {
            self.tell(LEAVE, 0, [0; 2]);
        }
    }
}

async fn serve(comm: &Communicator) -> Result<()> {
    let (mut clients, mut locks) = (comm.size(), Locks::default());
    let (mut epoch, mut advanced) = (0, 0u64);
    let from = comm.envelope_from(ANY_SOURCE, REQUEST)?;
    while clients > 0 {
        let mut request = Request::default();
        let room = request.as_mut_bytes();
        let room = raw::Buffer::bytes(room.as_mut_ptr(), room.len());
        // SAFETY: the task owns the room, and is dropped early only after the engine has closed.
        let status = unsafe { Transfer::receive(comm.engine(), from, room) }.await?;
        let Some(rank) = comm.group().rank_of(status.source as u32) else {
            continue;
        };
        let reply = |(rank, reply_tag), value: u64| comm.post(rank, reply_tag, value.as_bytes());
        let (owner, [first, second]) = ((rank, request.reply_tag), request.operands);
        match request.kind {
            ADVANCE => {
                if std::mem::replace(&mut epoch, first) != first {
                    advanced = 0;
                }
                reply(owner, advanced);
                advanced = advanced.saturating_add(second);
            }
            LOCK_TO_READ | LOCK_TO_WRITE => {
                locks.ask(owner, first..second, request.kind == LOCK_TO_WRITE);
            }
            UNLOCK => locks.release(owner),
            LEAVE => clients -= 1,
            _ => {}
        }
        locks.grant(|owner| reply(owner, 0));
    }
    Ok(())
}

type Owner = (Rank, Tag);

/// The locks that are held or asked for, oldest first. None overtakes one that it conflicts with,
/// so nobody starves.
#[derive(Default)]
struct Locks(Vec<RangeLock>);

struct RangeLock {
    owner: Owner,
    bytes: Range<u64>,
    is_exclusive: bool,
    /// How many older locks conflict with it.
    obstacles: usize,
    is_granted: bool,
}

impl RangeLock {
    fn conflicts_with(&self, other: &Self) -> bool {
        (self.is_exclusive || other.is_exclusive)
            && self.bytes.start < other.bytes.end
            && other.bytes.start < self.bytes.end
    }
}

impl Locks {
    fn ask(&mut self, owner: Owner, bytes: Range<u64>, is_exclusive: bool) {
        let mut lock = RangeLock {
            owner,
            bytes,
            is_exclusive,
            obstacles: 0,
            is_granted: false,
        };
        lock.obstacles = self.0.iter().filter(|it| it.conflicts_with(&lock)).count();
        self.0.push(lock);
    }

    fn release(&mut self, owner: Owner) {
        if let Some(index) = self.0.iter().position(|lock| lock.owner == owner) {
            let gone = self.0.remove(index);
            let later = self.0[index..].iter_mut();
            later.for_each(|lock| lock.obstacles -= usize::from(lock.conflicts_with(&gone)));
        }
    }

    fn grant(&mut self, mut tell: impl FnMut(Owner)) {
        for lock in self
            .0
            .iter_mut()
            .filter(|it| it.obstacles == 0 && !it.is_granted)
        {
            lock.is_granted = true;
            tell(lock.owner);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_waits_only_for_older_ones_that_conflict() {
        let granted = |locks: &mut Locks| {
            let mut ranks = Vec::new();
            locks.grant(|(rank, _)| ranks.push(rank));
            ranks
        };
        let mut locks = Locks::default();
        let locks_asked = [
            (0..10, false),
            (5..20, false),
            (9..12, true),
            (11..13, false),
            (20..30, true),
        ];
        for (rank, (bytes, is_exclusive)) in (0..).zip(locks_asked) {
            locks.ask((rank, 0), bytes, is_exclusive);
        }
        assert_eq!(granted(&mut locks), [0, 1, 4]);
        for (released, next) in [(1, &[][..]), (0, &[2]), (2, &[3])] {
            locks.release((released, 0));
            assert_eq!(granted(&mut locks), next);
        }
    }
}
