//! How a rank learns about its job from the launcher that started it.
//!
//! A launcher tells each process its rank, the job's size and which ranks share a host, and keeps
//! a table through which ranks swap addresses. A rank's life with it is:
//!
//! 1. [`connect`] asks each registered [`Client`] in turn whether its launcher is there.
//! 2. The rank [publishes](Launcher::publish) its addresses and passes a barrier.
//! 3. It [fetches](Launcher::fetch) a peer's addresses when it first needs them.
//! 4. It ends with [`finalize`](Launcher::finalize) or [`abort`](Launcher::abort).
//!
//! Under `mica run` a rank also has a [`monitor`] channel, for errors and reports.

mod alone;
mod error;
mod inherited;
pub mod lifeline;
mod lineage;
pub mod monitor;
mod node_map;
pub mod pmi1;
mod pmix;

use std::cmp::Reverse;
use std::os::fd::RawFd;

pub use error::{Error, Result};
pub use node_map::NodeMap;

/// The variable in which `mica run` tells a rank which of the job's programs it runs, when it has
/// handed the job to a launcher that sees only one.
pub const APP_NUMBER_VARIABLE: &str = "MICA_RUN_APP_NUMBER";

/// The variable in which `mica run` gives its job a name that no other has.
pub const JOB_VARIABLE: &str = "MICA_RUN_JOB";

/// The key under which rank 0 publishes what holds for the whole job.
pub const JOB_KEY: &str = "mica.job";

/// The value of [`JOB_KEY`] when rank 0 has exited without joining. Leaving the key out would not
/// do: a PMIx launcher waits for a missing key to appear.
pub const NO_JOB: &[u8] = b"absent";

/// A rank's connection to whatever started the job.
pub trait Launcher: Send {
    /// The protocol's name: `pmi1`, `pmix`, or `none` for a job of one.
    fn name(&self) -> &'static str;

    /// This process's rank in the job.
    fn rank(&self) -> u32;

    /// The number of ranks in the job.
    fn size(&self) -> u32;

    /// Which of the job's programs this rank runs, counted from 0.
    fn app_number(&self) -> u32;

    /// How many ranks the job's resources could hold, if the launcher says.
    fn universe_size(&self) -> Option<u32>;

    /// Which ranks share a host.
    fn nodes(&self) -> &NodeMap;

    /// Offers a value to all ranks, which see it after the next barrier.
    ///
    /// A key is used once, and has at most 32 letters, digits, `.`, `_` or `-`.
    fn publish(&mut self, key: &str, value: &[u8]) -> Result<()>;

    /// Gets the value that `rank` published before a barrier that has ended.
    ///
    /// This may be called while a later barrier is under way.
    fn fetch(&mut self, rank: u32, key: &str) -> Result<Vec<u8>>;

    /// Enters a barrier over all ranks.
    ///
    /// The descriptor becomes readable once [`end_barrier`](Self::end_barrier) will not block.
    /// `None` means that it will not block now.
    fn begin_barrier(&mut self) -> Result<Option<RawFd>>;

    /// Waits for the barrier that [`begin_barrier`](Self::begin_barrier) entered.
    fn end_barrier(&mut self) -> Result<()>;

    /// Shows `message`, unless it is empty, and asks the launcher to end the job with `code`.
    ///
    /// If this returns, the caller should exit with the same code.
    fn abort(&mut self, code: i32, message: &str);

    /// Tells the launcher that this rank has finished in good order.
    fn finalize(&mut self) -> Result<()>;
}

/// A way to reach one kind of launcher. Register it with `inventory::submit!`.
pub struct Client {
    /// Clients are asked from the highest priority down.
    pub priority: u32,
    /// Connects, or gives `None` if this kind of launcher did not start the process.
    pub connect: fn() -> Result<Option<Box<dyn Launcher>>>,
}

inventory::collect!(Client);

/// Joins the job that this process was started in, or makes it a job of one.
///
/// It is an error to be one of several processes under a launcher that no client can talk to.
pub fn connect() -> Result<Box<dyn Launcher>> {
    if lineage::is_marked() {
        return Err(Error::AlreadyJoined);
    }
    let mut clients: Vec<&Client> = inventory::iter::<Client>().collect();
    clients.sort_by_key(|client| Reverse(client.priority));
    for client in clients {
        if let Some(launcher) = (client.connect)()? {
            return Ok(launcher);
        }
    }
    match alone::refuse_unknown_launcher() {
        Err(refusal) if !lineage::is_place_taken() => Err(refusal),
        _ => Ok(Box::new(alone::Alone::new())),
    }
}

/// The number in an environment variable, if it holds one.
fn number_in(variable: &str) -> Option<u32> {
    std::env::var(variable).ok()?.trim().parse().ok()
}

/// The number of this rank's program, given what the launcher takes it to be.
fn app_number(from_launcher: Option<u32>) -> u32 {
    number_in(APP_NUMBER_VARIABLE)
        .or(from_launcher)
        .unwrap_or(0)
}

/// Refuses a key that some launcher would not carry.
fn check_key(key: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if key.len() > 32 || !key.chars().all(is_plain) {
        return Err(Error::BadKey(key.to_owned()));
    }
    Ok(())
}

/// Finds the node map the slow way, for a placement that the launcher has not described.
/// It has a barrier, so either every rank calls it or none does.
fn compare_hosts(launcher: &mut dyn Launcher) -> Result<NodeMap> {
    const KEY: &str = "launch.host";
    // Two machines may have been given the same name.
    let mut host = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    host.extend(rustix::system::uname().nodename().to_bytes());
    launcher.publish(KEY, &host)?;
    launcher.begin_barrier()?;
    launcher.end_barrier()?;
    let hosts = (0..launcher.size()).map(|rank| launcher.fetch(rank, KEY));
    Ok(NodeMap::from_hosts(hosts.collect::<Result<Vec<_>>>()?))
}
