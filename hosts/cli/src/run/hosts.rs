//! The hosts that a job is to run on: `--host`, `--hostfile` or a batch system's allocation.

use std::env;
use std::net::{IpAddr, ToSocketAddrs, UdpSocket};

use anyhow::{Context, Result};

use super::flags::JobFlags;
use super::host_list::{self, Host};
use super::placement::Placement;

/// Variables in which PBS, LSF and Grid Engine name a file of the allocation's hosts.
const ALLOCATION_FILES: [&str; 3] = ["PBS_NODEFILE", "LSB_DJOB_HOSTFILE", "PE_HOSTFILE"];

/// Where a job runs.
pub(super) enum Hosts {
    /// Nothing was said, so on this host.
    This,
    /// On the hosts of a list, which is not empty and has each host once.
    Listed(Vec<Host>),
    /// On the nodes of the Slurm allocation, which have these numbers of slots.
    Slurm(Vec<u32>),
}

impl Hosts {
    pub fn choose(flags: &JobFlags) -> Result<Self> {
        if !flags.host.is_empty() {
            let hosts = host_list::parse_entries(&flags.host);
            return Ok(Self::Listed(hosts.context("in `--host`")?));
        }
        let allocation = ALLOCATION_FILES.iter().find_map(env::var_os);
        if let Some(path) = flags.hostfile.clone().or(allocation.map(Into::into)) {
            let hosts = host_list::read_file(&path);
            let hosts = hosts.with_context(|| format!("in the host file {}", path.display()))?;
            return Ok(Self::Listed(hosts));
        }
        if !is_in_slurm_allocation() {
            return Ok(Self::This);
        }
        let lists = ["SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"];
        let slots = lists.into_iter().find_map(slurm_counts);
        Ok(Self::Slurm(slots.unwrap_or(vec![1])))
    }

    /// Whether the ranks can simply be started here.
    pub fn is_only_this_one(&self) -> bool {
        match self {
            Self::This => true,
            Self::Listed(hosts) => hosts.iter().all(|host| is_this_host(&host.name)),
            // `salloc` may run its shell on a login node, where SLURMD_NODENAME is not set.
            Self::Slurm(_) => {
                env::var_os("SLURMD_NODENAME").is_some()
                    && env::var("SLURM_JOB_NUM_NODES").is_ok_and(|nodes| nodes == "1")
            }
        }
    }

    /// The number of ranks that there is room for.
    pub fn slots(&self, placement: &Placement) -> u32 {
        let each = match self {
            Self::This => vec![placement.slots()],
            Self::Listed(hosts) => hosts.iter().map(|host| host.slots).collect(),
            Self::Slurm(slots) => slots.clone(),
        };
        let fixed = placement.ranks_per_host();
        let each = each.into_iter().map(|slots| fixed.unwrap_or(slots));
        each.fold(0, u32::saturating_add)
    }
}

/// Whether this process runs inside a Slurm allocation.
pub(super) fn is_in_slurm_allocation() -> bool {
    env::var_os("SLURM_JOB_ID").is_some()
}

/// Reads a variable in which Slurm has a count for each node, such as `4(x2),3`.
pub(super) fn slurm_counts(variable: &str) -> Option<Vec<u32>> {
    let mut counts = Vec::new();
    for entry in env::var(variable).ok()?.split(',') {
        let entry = entry.trim_end_matches(')');
        let (count, repeats) = entry.split_once("(x").unwrap_or((entry, "1"));
        let count = count.parse().ok().filter(|&count: &u32| count > 0)?;
        counts.extend(std::iter::repeat_n(
            count,
            repeats.parse::<u16>().ok()?.into(),
        ));
    }
    Some(counts)
}

/// This host's name.
pub(super) fn this_host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

fn is_this_host(name: &str) -> bool {
    let ours = this_host();
    let is_short_for = |short: &str, long: &str| {
        let first_label = long.split('.').next().unwrap_or_default();
        short.eq_ignore_ascii_case(long) || short.eq_ignore_ascii_case(first_label)
    };
    name.eq_ignore_ascii_case("localhost")
        || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        || is_short_for(name, &ours)
        || is_short_for(&ours, name) && resolves_to_this_host(name)
}

/// Hosts in two domains may have the same short name.
fn resolves_to_this_host(name: &str) -> bool {
    let mut addresses = (name, 0).to_socket_addrs().into_iter().flatten();
    addresses.any(|address| UdpSocket::bind(address).is_ok())
}
