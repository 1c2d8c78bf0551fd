//! Anonymous memory that all processes of a communicator map.
//!
//! Rank 0 makes a `memfd` and hands it to each of the others, so no file exists at any time.

use std::os::fd::{AsFd, OwnedFd};

use mica_framework::handover::{Link, Listener, Notice};
use mica_framework::{Error, Host, PeerId, SharedMemory};

use super::{all_or_none, exchange, is_on_one_host};
use crate::error::error;
use crate::{Communicator, ErrorClass, Result};

/// Collective. The `name` shows in `/proc/PID/maps`.
pub(crate) fn map_everywhere(comm: &Communicator, name: &str, size: usize) -> Result<SharedMemory> {
    let Some(host) = comm.engine().host().filter(|_| is_on_one_host(comm)) else {
        return Err(error!(
            RmaShared,
            "a shared window needs all of comm on one host; split it by MPI_COMM_TYPE_SHARED first"
        ));
    };
    let class = ErrorClass::RmaShared;
    let failed = |cause| error!(RmaShared, "{size} bytes could not be shared: {cause}");
    let listener = all_or_none(comm, class, Listener::open(&host).map_err(failed))?;
    let addresses = exchange(comm, listener.address())?;
    let made = (comm.rank() == 0).then(|| {
        let (memory, file) = SharedMemory::create(name, size.max(1))?;
        for (peer, address) in comm.group().peers().zip(&addresses).skip(1) {
            let link = Link::dial(&listener, address)?.ok_or_else(no_room)?;
            if !link.offer(&host, peer.into(), 0, file.as_fd())? {
                return Err(no_room());
            }
        }
        Ok(memory)
    });
    let made = all_or_none(comm, class, made.transpose().map_err(failed))?;
    let maker = PeerId(comm.group().peer(0));
    let attach = || match SharedMemory::attach(offer_from(maker, &listener, &host)?)? {
        memory if memory.size() >= size => Ok(memory),
        _ => Err(Error::failed("rank 0 has offered too little")),
    };
    all_or_none(comm, class, made.map_or_else(attach, Ok).map_err(failed))
}

fn no_room() -> Error {
    Error::failed("the kernel takes no more descriptors in flight; raise `ulimit -n`")
}

/// The offer was made before this is called, so there is nothing to wait for.
fn offer_from(maker: PeerId, listener: &Listener, host: &Host) -> Result<OwnedFd, Error> {
    while let Some(link) = listener.accept()? {
        match link.notice(host)? {
            Some(Notice::Offer { from, memory, .. }) if from == maker => return Ok(memory),
            _ => {}
        }
    }
    Err(Error::failed("rank 0's offer did not arrive"))
}
