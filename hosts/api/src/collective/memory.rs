//! Anonymous memory that all processes of a communicator map.

use mica_engine::{PeerId, Segment, Sharing};

use super::allgather_bytes;
use crate::error::error;
use crate::{Communicator, Result};

/// Whether all processes of an intracommunicator are on one host.
#[doc(hidden)]
pub fn is_on_one_host(comm: &Communicator) -> bool {
    comm.for_coll().is_on_one_host()
}

/// Collective. It fails at all processes or at none.
#[doc(hidden)]
pub fn map_everywhere(comm: &Communicator, size: usize, sharing: Sharing) -> Result<Segment> {
    if !is_on_one_host(comm) {
        return Err(error!(
            RmaShared,
            "a shared window needs all of comm on one host; split it by MPI_COMM_TYPE_SHARED first"
        ));
    }
    let (engine, members) = (
        comm.engine(),
        Vec::from_iter(comm.group().peers().map(PeerId)),
    );
    let segment = engine.share(&members, size, sharing, |own| allgather_bytes(comm, own));
    (engine.block_on(segment)?)
        .map_err(|cause| error!(RmaShared, "{size} bytes could not be shared: {cause}"))
}
