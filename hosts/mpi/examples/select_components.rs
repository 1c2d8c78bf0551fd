//! The three ways in which an application chooses its components, from weakest to strongest:
//!
//! ```sh
//! cargo build -p mica-mpi --example select_components
//! mica run -n 2 target/debug/examples/select_components --config hosts/mpi/examples/mica.toml
//! mica run -n 2 target/debug/examples/select_components --network
//! mica run -n 2 target/debug/examples/select_components --mca btl tcp
//! ```

use std::path::PathBuf;

use clap::Parser;
use mica::{McaArgs, Settings};

/// Passes a token round a ring, and says which components carried it.
#[derive(Parser)]
struct Arguments {
    /// Read Mica's parameters from this TOML file
    #[arg(long)]
    config: Option<PathBuf>,

    /// Use TCP, even within a host
    #[arg(long)]
    network: bool,

    // On the command line: this adds `--mca` and `--tune` to the application's own flags.
    #[command(flatten)]
    mica: McaArgs,
}

fn main() -> mica::Result<()> {
    let arguments = Arguments::parse();
    let mut settings = Settings::from(arguments.mica);
    // From a file.
    if let Some(path) = arguments.config {
        settings = settings.file(path);
    }
    // In code.
    if arguments.network {
        settings = settings.set("btl", "tcp");
    }

    mica::run(&settings, |world| {
        let (rank, size) = (world.rank(), world.size());
        let next = world.process_at_rank((rank + 1) % size);
        let mut token = rank;
        next.send_receive_replace(&mut token, world.any_process())?;
        for counter in world
            .counters()
            .iter()
            .filter(|counter| counter.messages > 0)
        {
            println!(
                "rank {rank} got {token}, and sent over {}",
                counter.component()
            );
        }
        Ok(())
    })
}
