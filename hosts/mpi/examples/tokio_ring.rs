//! Awaiting messages on tokio, beside a timer, on one thread that never spins.
//!
//! ```sh
//! cargo build -p mica-mpi --example tokio_ring
//! mica run -n 4 target/debug/examples/tokio_ring
//! ```

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

/// Plain data travels as it lies in memory.
#[derive(Clone, Copy, Default, mica::Equivalence)]
struct Sample {
    position: [f64; 3],
    sensor: u16,
}

/// Anything else goes through `serde`.
#[derive(Serialize, Deserialize)]
struct Report {
    author: String,
    warnings: Vec<String>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> mica::Result<()> {
    let universe = mica::initialize()?;
    let world = universe.world();
    let (rank, size) = (world.rank(), world.size());
    let next = world.process_at_rank((rank + 1) % size);
    let previous = world.process_at_rank((rank + size - 1) % size);

    // A future that is dropped cancels its receive.
    let nothing = previous.with_tag(99).receive_async([0u8; 8]);
    assert!(timeout(Duration::from_millis(10), nothing).await.is_err());

    let send_later = async {
        sleep(Duration::from_millis(50)).await;
        let sample = Sample {
            position: [1.0, 2.0, 3.0],
            sensor: rank as u16,
        };
        next.send_async(vec![sample; 1000]).await?;
        let report = Report {
            author: format!("rank {rank}"),
            warnings: vec![],
        };
        next.send_value_async(&report).await
    };
    let receive = async {
        let (samples, _) = previous.receive_vec_async::<Sample>().await?;
        let (report, _) = previous.receive_value_async::<Report>().await?;
        println!(
            "rank {rank} has {} samples from {}",
            samples.len(),
            report.author
        );
        Ok(())
    };
    tokio::try_join!(send_later, receive)?;
    universe.finalize()
}
