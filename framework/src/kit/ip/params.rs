//! The parameters that choose interfaces and ports.

use std::io;
use std::net::SocketAddr;

use crate::Params;

const FIRST_PORT: u16 = 1024;
const ALL_PORTS: u16 = 64511;

/// Include it in a btl's parameters with `#[param(flatten)]`.
#[derive(Clone, Debug, Params)]
pub struct Config {
    /// Use only these interfaces between hosts: names or subnets, as in eth0,10.1.0.0/16.
    #[param(default = "", level = 1)]
    pub if_include: Vec<String>,
    /// Use all interfaces but these: names or subnets. Loopback is used only if nothing else is up.
    #[param(default = "", level = 1)]
    pub if_exclude: Vec<String>,
    /// First IPv4 port to listen on.
    #[param(default = 1024, range = 1..=65535, level = 2)]
    pub port_min_v4: u16,
    /// Number of IPv4 ports to choose from.
    #[param(default = 64511, range = 1..=65535, level = 2)]
    pub port_range_v4: u16,
    /// First IPv6 port to listen on.
    #[param(default = 1024, range = 1..=65535, level = 2)]
    pub port_min_v6: u16,
    /// Number of IPv6 ports to choose from.
    #[param(default = 64511, range = 1..=65535, level = 2)]
    pub port_range_v6: u16,
}

impl Config {
    /// Calls `bind` with `address` and each allowed port, until one is free. Ranks that give
    /// different values for `offset` start at different ports, and so rarely collide.
    ///
    /// If none is free, the error has the kind `AddrInUse`, and names the parameters.
    pub fn bind<T>(
        &self,
        mut address: SocketAddr,
        offset: u32,
        mut bind: impl FnMut(SocketAddr) -> io::Result<T>,
    ) -> io::Result<T> {
        let (first, count, family) = match address {
            SocketAddr::V4(_) => (self.port_min_v4, self.port_range_v4, "v4"),
            SocketAddr::V6(_) => (self.port_min_v6, self.port_range_v6, "v6"),
        };
        if (first, count) == (FIRST_PORT, ALL_PORTS) {
            // The kernel's choice keeps clear of the ports that services expect to get.
            address.set_port(0);
            return bind(address);
        }
        let last = first.saturating_add(count - 1);
        let start = first + (offset % (u32::from(last - first) + 1)) as u16;
        for port in (start..=last).chain(first..start) {
            address.set_port(port);
            match bind(address) {
                Err(error) if is_taken(&error) => {}
                outcome => return outcome,
            }
        }
        let advice = format!(
            "no port from {first} to {last} is free; each rank on a host needs its own, so raise \
             port_range_{family}"
        );
        Err(io::Error::new(io::ErrorKind::AddrInUse, advice))
    }
}

fn is_taken(error: &io::Error) -> bool {
    use io::ErrorKind::{AddrInUse, PermissionDenied};
    matches!(error.kind(), AddrInUse | PermissionDenied)
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn config(include: &[&str], exclude: &[&str]) -> Config {
        let list = |items: &[&str]| items.iter().map(|&item| item.to_owned()).collect();
        Config {
            if_include: list(include),
            if_exclude: list(exclude),
            port_min_v4: FIRST_PORT,
            port_range_v4: ALL_PORTS,
            port_min_v6: 65533,
            port_range_v6: 10,
        }
    }

    fn ports_tried(address: &str) -> (Vec<u16>, String) {
        let mut tried = Vec::new();
        let outcome = config(&[], &[]).bind(address.parse().unwrap(), 4, |address| {
            tried.push(address.port());
            Err::<(), _>(io::ErrorKind::AddrInUse.into())
        });
        (tried, outcome.unwrap_err().to_string())
    }

    #[test]
    fn the_default_range_is_left_to_the_kernel() {
        assert_eq!(ports_tried("127.0.0.1:0").0, [0]);
    }

    #[test]
    fn each_port_of_a_range_is_tried_once_and_none_past_the_last() {
        let (tried, error) = ports_tried("[::1]:0");
        assert_eq!(tried, [65534, 65535, 65533]);
        assert!(error.contains("65533 to 65535") && error.contains("port_range_v6"));
    }
}
