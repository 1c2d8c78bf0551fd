//! The hosts that a job is to run on: `--host`, `--hostfile` or a batch system's allocation.

use std::env;
use std::net::{IpAddr, ToSocketAddrs, UdpSocket};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use crate::flags::JobFlags;
use crate::host_list::{Host, Reader};
use crate::placement::Placement;
use crate::topology::this_host;

/// Variables in which PBS, LSF and Grid Engine name a file of the allocation's hosts.
const ALLOCATION_FILES: [&str; 3] = ["PBS_NODEFILE", "LSB_DJOB_HOSTFILE", "PE_HOSTFILE"];

/// Where a job runs.
pub(crate) enum Hosts {
    /// Nothing was said, so on this host.
    This,
    /// On the hosts of a list, which is not empty, has each host once and none without a slot.
    Listed(Vec<Host>),
    /// On the nodes of the Slurm allocation, which have these numbers of slots.
    Slurm(Vec<u32>),
}

impl Hosts {
    pub fn choose(flags: &JobFlags, placement: &Placement) -> Result<Self> {
        if let Some(hosts) = listed(flags, placement)? {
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
            Self::Listed(hosts) => hosts.iter().all(|host| is_this_host(host.machine())),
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

/// The hosts of `--host`, of a host file or of both, if the job has any.
fn listed(flags: &JobFlags, placement: &Placement) -> Result<Option<Vec<Host>>> {
    let allocation = ALLOCATION_FILES.iter().find_map(env::var_os);
    let allocation = allocation.filter(|_| flags.host.is_empty());
    let mut files = Vec::from_iter(flags.hostfile.iter().chain(&flags.hydra_hostfile).cloned());
    files.dedup();
    ensure!(files.len() < 2, "a job has one host file; join them");
    let file = files.pop().or(allocation.map(PathBuf::from));
    if file.is_none() && flags.host.is_empty() {
        return Ok(None);
    }
    // Other hosts are taken to have as many cores as this one.
    let cores = placement.slots();
    let (mut reader, mut hosts) = (Reader::new(cores), Vec::new());
    if let Some(path) = file {
        let read = reader.file(&path, if flags.hostfile.is_empty() { 1 } else { cores });
        hosts = read.with_context(|| format!("in the host file {}", path.display()))?;
    }
    if !flags.host.is_empty() {
        hosts = reader.list(&flags.host, &hosts).context("in `--host`")?;
    }
    for warning in reader.warnings {
        eprintln!("mica: warning: {warning}");
    }
    hosts.retain(|host| host.slots > 0);
    Ok(Some(hosts))
}

/// The hosts that get some of `size` ranks, each with how many it gets as its `slots`.
pub(crate) fn deal(hosts: &[Host], size: u32, placement: &Placement) -> Result<Vec<Host>> {
    let by_host = placement.is_by_host().then_some(1);
    let fixed = placement.ranks_per_host().or(by_host);
    let turn = |host: &Host| u64::from(fixed.unwrap_or(host.slots));
    let round: u64 = hosts.iter().map(turn).sum();
    let (rounds, mut left) = (u64::from(size) / round, u64::from(size) % round);
    let (mut dealt, mut excess) = (hosts.to_vec(), 0);
    for host in &mut dealt {
        let extra = left.min(turn(host));
        left -= extra;
        let share = (rounds * turn(host) + extra) as u32;
        host.slots = share.min(host.max_slots);
        excess += share - host.slots;
    }
    for host in dealt.iter_mut().filter(|_| fixed.is_none()) {
        let extra = excess.min(host.max_slots - host.slots);
        (host.slots, excess) = (host.slots + extra, excess - extra);
    }
    if excess > 0 {
        bail!("{size} ranks do not fit: {excess} of them would be past their hosts' max_slots");
    }
    dealt.retain(|host| host.slots > 0);
    Ok(dealt)
}

/// Whether this process runs inside a Slurm allocation.
pub(crate) fn is_in_slurm_allocation() -> bool {
    env::var_os("SLURM_JOB_ID").is_some()
}

/// Reads a variable in which Slurm has a count for each node, such as `4(x2),3`.
pub(crate) fn slurm_counts(variable: &str) -> Option<Vec<u32>> {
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
