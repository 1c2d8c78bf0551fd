//! Which of a peer's addresses are worth trying, and through which interface.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use crate::{Error, Result};

use crate::kit::ip::Network;

/// One way to a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// The index of this side's interface in [`Network::interfaces`].
    pub interface: usize,
    /// The address to send from, where the kernel would pick another.
    pub source: Option<IpAddr>,
    /// Where the peer listens.
    pub target: SocketAddr,
    /// Whether the peer shares this host's addresses, so that no packet leaves the host.
    pub is_internal: bool,
}

impl Network {
    /// The ways to a peer, best first, or the reason why there is none. `remote` has the
    /// addresses of each of the peer's interfaces.
    pub fn routes(&self, remote: &[Vec<SocketAddr>]) -> Result<Vec<Route>> {
        self.routes_by(remote, kernel_source)
    }

    fn routes_by(
        &self,
        remote: &[Vec<SocketAddr>],
        kernel_source: impl Fn(SocketAddr) -> Option<IpAddr>,
    ) -> Result<Vec<Route>> {
        let is_own = |target: &SocketAddr| self.own.iter().any(|own| own.addr() == target.ip());
        let route = |interface: usize, source, target: SocketAddr, is_internal| Route {
            interface,
            source,
            target: self.interfaces[interface].socket_address(target.ip(), target.port()),
            is_internal,
        };
        if let Some(&first) = remote.iter().flatten().next()
            && remote.iter().flatten().all(is_own)
        {
            return Ok(vec![route(0, None, first, true)]);
        }
        let mut ranked = Vec::new();
        for (position, targets) in remote.iter().enumerate() {
            // An address that both hosts have, as every docker0 does, leads back to this one.
            let is_useful = |target: &&SocketAddr| !is_own(target) && !target.ip().is_loopback();
            for &target in targets.iter().filter(is_useful) {
                let mut ways = self.neighbors(target.ip());
                let is_routed = ways.is_empty();
                if is_routed {
                    ways.extend(kernel_source(target).and_then(|ip| self.sender(ip)));
                }
                for (interface, source) in ways {
                    // Equal positions spread the traffic of interfaces that share a subnet.
                    let rank = (is_routed, interface != position, target.is_ipv6());
                    ranked.push((rank, route(interface, source, target, false)));
                }
            }
        }
        if ranked.is_empty() {
            return Err(self.no_route(remote));
        }
        ranked.sort_by_key(|&(rank, route)| (rank, route.interface));
        Ok(ranked.into_iter().map(|(_, route)| route).collect())
    }

    /// The interfaces on the subnet of `target`, each with the source address that it must name.
    fn neighbors(&self, target: IpAddr) -> Vec<(usize, Option<IpAddr>)> {
        let is_ambiguous = self.own.iter().filter(|own| own.contains(&target)).count() > 1;
        let on_subnet = |(index, interface): (usize, &crate::kit::ip::Interface)| {
            let own = interface.addresses.iter().find(|a| a.contains(&target))?;
            Some((index, is_ambiguous.then(|| own.addr())))
        };
        let interfaces = self.interfaces.iter().enumerate();
        interfaces.filter_map(on_subnet).collect()
    }

    /// The interface that has the kernel's choice of source, or else a chosen address to name.
    fn sender(&self, choice: IpAddr) -> Option<(usize, Option<IpAddr>)> {
        let chosen = || {
            let interfaces = self.interfaces.iter().enumerate();
            interfaces.flat_map(|(index, i)| i.addresses.iter().map(move |a| (index, a.addr())))
        };
        if let Some((index, _)) = chosen().find(|&(_, ip)| ip == choice) {
            return Some((index, None));
        }
        let (index, ip) =
            chosen().find(|(_, ip)| ip.is_ipv4() == choice.is_ipv4() && !ip.is_loopback())?;
        Some((index, Some(ip)))
    }

    fn no_route(&self, remote: &[Vec<SocketAddr>]) -> Error {
        let ours: Vec<_> = self.interfaces.iter().map(ToString::to_string).collect();
        let theirs: Vec<_> = remote
            .iter()
            .flatten()
            .map(|a| a.ip().to_string())
            .collect();
        Error::unreachable(format_args!(
            "no route leads from {} to any of its addresses ({})",
            ours.join(", "),
            theirs.join(", ")
        ))
    }
}

/// The address that the kernel would send from, if it has a route. No packet is sent.
fn kernel_source(target: SocketAddr) -> Option<IpAddr> {
    let any: IpAddr = match target {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(target).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kit::ip::interfaces::tests::interfaces;
    use crate::kit::ip::params::tests::config;

    const HOST: &[&str] = &[
        "lo 127.0.0.1/8",
        "docker0 172.17.0.1/16",
        "eth0 10.1.0.5/16",
    ];

    /// Each route as "interface source target". The kernel routes 10.0.0.0/8 through eth0.
    fn routes(up: &[&str], remote: &[&str]) -> Result<Vec<String>> {
        let network = Network::choose("tcp", &config(&[], &[]), true, interfaces(up))?;
        let address = |ip: &&str| vec![SocketAddr::new(ip.parse().unwrap(), 9)];
        let kernel = |to: SocketAddr| to.to_string().starts_with("10.").then_some([10, 1, 0, 5]);
        let remote: Vec<_> = remote.iter().map(address).collect();
        let routes = network.routes_by(&remote, |to| kernel(to).map(IpAddr::from))?;
        let text = |route: Route| {
            let name = &network.interfaces[route.interface].name;
            let source = route.source.map_or("*".into(), |ip| ip.to_string());
            format!("{name} {source} {}", route.target)
        };
        Ok(routes.into_iter().map(text).collect())
    }

    #[test]
    fn shared_and_unrouted_addresses_are_left_out_and_neighbors_come_first() {
        let remote = ["172.17.0.1", "10.9.0.6", "192.168.0.6", "10.1.0.6"];
        assert_eq!(
            routes(HOST, &remote).unwrap(),
            ["eth0 * 10.1.0.6:9", "eth0 * 10.9.0.6:9"]
        );
    }

    #[test]
    fn a_peer_on_this_host_has_one_route() {
        let routes = routes(HOST, &["172.17.0.1", "10.1.0.5"]).unwrap();
        assert_eq!(routes, ["docker0 * 172.17.0.1:9"]);
    }

    #[test]
    fn interfaces_on_one_subnet_pair_off() {
        let up = ["a 10.1.0.1/16", "b 10.1.0.2/16"];
        let routes = routes(&up, &["10.1.0.3", "10.1.0.4"]).unwrap();
        assert_eq!(
            routes[..2],
            ["a 10.1.0.1 10.1.0.3:9", "b 10.1.0.2 10.1.0.4:9"]
        );
    }

    #[test]
    fn a_link_local_target_names_its_interface() {
        let routes = routes(&["lo ::1/128", "eth0 fe80::5/64"], &["fe80::6"]).unwrap();
        assert_eq!(routes, ["eth0 * [fe80::6%2]:9"]);
    }

    #[test]
    fn no_route_names_both_sides() {
        let error = routes(HOST, &["192.168.0.6"]).unwrap_err().to_string();
        assert!(error.contains("eth0 10.1.0.5/16") && error.contains("192.168.0.6"));
    }
}
