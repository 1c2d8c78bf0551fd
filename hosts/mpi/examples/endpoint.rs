//! Two processes with no launcher: a server that adds numbers, and clients that come and go.
//!
//! ```sh
//! head -c 32 /dev/urandom > secret
//! cargo build -p mica-mpi --example endpoint
//! target/debug/examples/endpoint --config hosts/mpi/examples/mica.toml --secret secret
//! target/debug/examples/endpoint --config hosts/mpi/examples/mica.toml --secret secret ADDRESS
//! ```
//!
//! The server prints its ADDRESS. Type numbers to a client; kill it, and start it again.

use std::error::Error;
use std::path::PathBuf;
use std::{fs, io, thread};

use clap::Parser;
use mica::{Endpoint, Rank, Settings, Tag};

const HELLO: Tag = 1;
const SUM: Tag = 2;

/// Keeps a running sum for each client.
#[derive(Parser)]
struct Arguments {
    /// Mica's parameters, in TOML
    #[arg(long)]
    config: PathBuf,
    /// A file of at least 16 random bytes, which the server and its clients share
    #[arg(long)]
    secret: PathBuf,
    /// Be a client of the server at this address
    server: Option<String>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Arguments::parse();
    let settings = Settings::default().file(arguments.config);
    let endpoint = Endpoint::open(&settings, None, &fs::read(arguments.secret)?)?;
    match arguments.server {
        Some(address) => ask(&endpoint, &address),
        None => Ok(serve(&endpoint)?),
    }
}

fn ask(endpoint: &Endpoint, address: &str) -> Result<(), Box<dyn Error>> {
    let server = endpoint.peer(endpoint.add_peer(address)?);
    // The server can answer only once it has this endpoint's address.
    server.with_tag(HELLO).send_value(endpoint.address())?;
    for line in io::stdin().lines() {
        server.with_tag(SUM).send(&line?.trim().parse::<f64>()?)?;
        println!("sum {}", server.receive::<f64>()?.0);
    }
    Ok(())
}

fn serve(endpoint: &Endpoint) -> mica::Result<()> {
    println!("{}", endpoint.address());
    thread::scope(|threads| {
        loop {
            let (address, _) = endpoint
                .any_peer()
                .with_tag(HELLO)
                .receive_value::<String>()?;
            match endpoint.add_peer(&address) {
                Ok(client) => drop(threads.spawn(move || attend(endpoint, client))),
                Err(error) => println!("a client could not be added: {error}"),
            }
        }
    })
}

/// Answers one client until it is lost, which disturbs no other.
fn attend(endpoint: &Endpoint, number: Rank) -> mica::Result<()> {
    println!("added client {number}");
    let client = endpoint.peer(number).with_tag(SUM);
    let mut sum = 0.0;
    let error = loop {
        let answered = client.receive::<f64>().and_then(|(term, _)| {
            sum += term;
            client.send(&sum)
        });
        if let Err(error) = answered {
            break error;
        }
    };
    println!("lost client {number}: {error}");
    endpoint.remove_peer(number)
}
