//! The neighbourhood collectives: one message for each edge.

use mica_datatype::{PROC_NULL, Result};

use crate::batch::Batch;
use crate::call::Neighborhood;
use crate::comm::Comm;

pub async fn run(comm: &Comm<'_>, call: &Neighborhood<'_>) -> Result<()> {
    let comm = comm.lenient();
    let mut batch: Batch = Batch::new(&comm);
    for (index, &to) in call.destinations.iter().enumerate() {
        if to != PROC_NULL {
            batch.send(call.outgoing.get(index), to as usize);
        }
    }
    // On a short ring of a grid, one process is the neighbour on both sides. The block that it
    // sends downwards, which is its first, arrives from above.
    let swap = usize::from(call.is_cartesian);
    for index in (0..call.sources.len()).map(|index| index ^ swap) {
        if call.sources[index] != PROC_NULL {
            batch.receive(call.incoming.get(index), call.sources[index] as usize);
        }
    }
    batch.finish().await
}
