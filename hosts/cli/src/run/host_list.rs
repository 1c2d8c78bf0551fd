//! Lists of hosts, as `--host` and host files give them.

use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

const MAX_HOSTFILE_BYTES: u64 = 16 << 20;

/// A host and the number of ranks that it has room for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    pub slots: u32,
}

/// Reads the entries of `--host`.
pub fn parse_entries(entries: &[String]) -> Result<Vec<Host>> {
    let hosts: Result<_> = entries.iter().map(|entry| parse_host(entry)).collect();
    hosts.map(merge)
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

/// Reads a host file, which must name a host.
pub fn read_file(path: &Path) -> Result<Vec<Host>> {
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
