//! The hosts that a job is to run on: `--host`, `--hostfile` or a batch system's allocation.

use std::env;
use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::flags::JobFlags;
use super::placement::Placement;

const MAX_HOSTFILE_BYTES: u64 = 16 << 20;

/// Variables in which PBS, LSF and Grid Engine name a file of the allocation's hosts.
const ALLOCATION_FILES: [&str; 3] = ["PBS_NODEFILE", "LSB_DJOB_HOSTFILE", "PE_HOSTFILE"];

/// A host and the number of ranks that it has room for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Host {
    pub name: String,
    pub slots: u32,
}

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
            let hosts: Result<_> = flags.host.iter().map(|entry| parse_host(entry)).collect();
            return Ok(Self::Listed(merge(hosts.context("in `--host`")?)));
        }
        let allocation = ALLOCATION_FILES.iter().find_map(env::var_os);
        if let Some(path) = flags.hostfile.clone().or(allocation.map(Into::into)) {
            let hosts = read_hostfile(&path);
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
        || is_short_for(&ours, name)
}

/// Reads `name` or `name:slots`.
fn parse_host(entry: &str) -> Result<Host> {
    let entry = entry.trim();
    let (name, slots) = match entry.rsplit_once(':') {
        Some((name, slots)) if entry.parse::<IpAddr>().is_err() => (name, parse_slots(slots)?),
        _ => (entry, 1),
    };
    // The name ends up in a command line of `ssh`, by way of another launcher's shell.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-:@".contains(c);
    if name.is_empty() || name.starts_with('-') || !name.chars().all(is_plain) {
        bail!("`{}` is no host name", name.escape_debug());
    }
    Ok(Host {
        name: name.to_owned(),
        slots,
    })
}

fn parse_slots(text: &str) -> Result<u32> {
    let slots = text.parse().ok().filter(|&slots| slots > 0);
    slots.with_context(|| format!("`{text}` is no number of slots; give a count above 0"))
}

fn read_hostfile(path: &Path) -> Result<Vec<Host>> {
    let mut text = String::new();
    let mut file = File::open(path)?.take(MAX_HOSTFILE_BYTES + 1);
    file.read_to_string(&mut text)?;
    ensure!(file.limit() > 0, "it is larger than 16 MiB");
    parse_hostfile(&text)
}

fn parse_hostfile(text: &str) -> Result<Vec<Host>> {
    let mut hosts = Vec::new();
    for (index, line) in text.trim_start_matches('\u{feff}').lines().enumerate() {
        hosts.extend(parse_line(line).with_context(|| format!("line {}", index + 1))?);
    }
    ensure!(!hosts.is_empty(), "it names no host");
    Ok(merge(hosts))
}

/// Reads Open MPI's `name slots=2`, MPICH's `name:2` or Grid Engine's `name 2 ...`.
fn parse_line(line: &str) -> Result<Option<Host>> {
    let line = line.split('#').next().unwrap_or_default();
    let mut words = line.split([' ', '\t', '=']).filter(|word| !word.is_empty());
    let Some(mut host) = words.next().map(parse_host).transpose()? else {
        return Ok(None);
    };
    let rest: Vec<_> = words.collect();
    let keyed = rest.iter().position(|it| it.eq_ignore_ascii_case("slots"));
    match keyed {
        Some(at) => host.slots = parse_slots(rest.get(at + 1).unwrap_or(&""))?,
        None => {
            host.slots = rest
                .first()
                .and_then(|it| parse_slots(it).ok())
                .unwrap_or(host.slots)
        }
    }
    Ok(Some(host))
}

/// Adds up the slots of a host that is listed several times.
fn merge(listed: Vec<Host>) -> Vec<Host> {
    let mut places = std::collections::HashMap::new();
    let mut hosts: Vec<Host> = Vec::new();
    for host in listed {
        let place = *places
            .entry(host.name.to_lowercase())
            .or_insert(hosts.len());
        match hosts.get_mut(place) {
            Some(earlier) => earlier.slots = earlier.slots.saturating_add(host.slots),
            None => hosts.push(host),
        }
    }
    hosts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn host_files_of_every_dialect_read_alike() {
        let text =
            "\u{feff}# ours\r\na SLOTS = 2 max_slots=9\r\n\r\nb:3\nA\nc 4 all.q@c\n::1 # six\n";
        let hosts = parse_hostfile(text).unwrap();
        let hosts: Vec<_> = hosts.iter().map(|it| (&*it.name, it.slots)).collect();
        assert_eq!(hosts, [("a", 3), ("b", 3), ("c", 4), ("::1", 1)]);
    }

    #[test]
    fn a_bad_line_is_named() {
        for text in ["a\nb slots=0", "a\n-oProxyCommand", "a\nb;c", "a\nb:x"] {
            assert_eq!(parse_hostfile(text).unwrap_err().to_string(), "line 2");
        }
    }
}
