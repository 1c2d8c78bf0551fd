//! Looking at a message before receiving it (MPI 5.0, section 3.8).

use mica_engine::Probed;

use super::transfer::source_in;
use super::{Buffer, Engine, Request};
use crate::{Communicator, PROC_NULL, Rank, Result, Status, Tag};

/// A message that has been claimed: no receive can match it but its own. If it is dropped, the next
/// receive that fits gets it.
#[must_use = "a claimed message that is dropped is left to other receives"]
pub struct Message {
    /// What to receive; nothing for a message from [`PROC_NULL`].
    pub(super) claimed: Option<(Engine, Probed)>,
    status: Status,
}

impl Message {
    /// What a claim from [`PROC_NULL`] finds.
    pub const NULL_PROCESS: Self = Self {
        claimed: None,
        status: Status::NULL_PROCESS,
    };

    /// The message's source, tag and length.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Receives it.
    ///
    /// # Safety
    /// The buffer is valid to write.
    pub unsafe fn receive(self, buffer: Buffer<'_>) -> Result<Status> {
        let Some(engine) = self.claimed.as_ref().map(|it| it.0.clone()) else {
            return Ok(self.status);
        };
        let request = Request::new();
        // SAFETY: the caller vouches for the buffer, and the request is waited for.
        unsafe { request.start_receive_claimed(self, buffer) };
        request.wait(&engine)
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        if let Some((engine, message)) = self.claimed.take() {
            engine.unclaim(message);
        }
    }
}

/// The status of the message that a receive would match now, if there is one.
pub fn try_probe(comm: &Communicator, source: Rank, tag: Tag) -> Result<Option<Status>> {
    Ok(try_find(comm, source, tag, false)?.map(|message| message.status))
}

/// Waits for a message that a receive would match, and returns its status.
pub fn probe(comm: &Communicator, source: Rank, tag: Tag) -> Result<Status> {
    comm.engine()
        .block_on(find(comm, source, tag, false))
        .map(|message| message.status)
}

/// Like [`try_probe`], but keeps the message from every other probe and receive.
pub fn try_claim(comm: &Communicator, source: Rank, tag: Tag) -> Result<Option<(Message, Status)>> {
    Ok(try_find(comm, source, tag, true)?.map(with_status))
}

/// Like [`probe`], but keeps the message from every other probe and receive.
pub fn claim(comm: &Communicator, source: Rank, tag: Tag) -> Result<(Message, Status)> {
    comm.engine()
        .block_on(find(comm, source, tag, true))
        .map(with_status)
}

fn with_status(message: Message) -> (Message, Status) {
    let status = message.status;
    (message, status)
}

/// Ends with the first message that fits. Unless it is claimed, that is good for its status only.
#[inline]
pub(crate) async fn find(
    comm: &Communicator,
    source: Rank,
    tag: Tag,
    claim: bool,
) -> Result<Message> {
    if source == PROC_NULL {
        return Ok(Message::NULL_PROCESS);
    }
    let pattern = comm.envelope_from(source, tag)?;
    let probed = comm.engine().probed(pattern, claim).await?;
    Ok(message_of(comm, probed, claim))
}

/// Like [`find`], but makes progress once and does not wait.
#[inline]
fn try_find(comm: &Communicator, source: Rank, tag: Tag, claim: bool) -> Result<Option<Message>> {
    comm.engine().progress();
    if source == PROC_NULL {
        return Ok(Some(Message::NULL_PROCESS));
    }
    let probed = (comm.engine()).probe(comm.envelope_from(source, tag)?, claim)?;
    Ok(probed.map(|probed| message_of(comm, probed, claim)))
}

#[inline]
fn message_of(comm: &Communicator, probed: Probed, claim: bool) -> Message {
    Message {
        status: Status {
            source: source_in(comm.peers(), probed.found.envelope.peer.0),
            tag: probed.found.envelope.tag,
            bytes: probed.found.len,
            cancelled: false,
        },
        claimed: claim.then(|| (comm.engine().clone(), probed)),
    }
}
