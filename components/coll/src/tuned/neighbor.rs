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
    for (index, from) in call.receives() {
        batch.receive(call.incoming.get(index), from);
    }
    batch.finish().await
}
