//! This host's interfaces, and the choice among them.

use std::cmp::Reverse;
use std::fmt;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use crate::{Context, Error, JobInfo, Result, tracing};
use ipnet::IpNet;

use crate::kit::ip::Config;

/// Keeps the address that a rank publishes short on a host with many aliases.
const MOST_ADDRESSES: usize = 8;

/// A network interface that is up.
#[derive(Clone, Debug)]
pub struct Interface {
    /// Its name, such as `eth0`.
    pub name: String,
    /// The kernel's number for it.
    pub index: u32,
    /// Its speed in Mbit/s, if the driver gives one.
    pub speed: Option<u32>,
    /// Its addresses, each with the length of its subnet's prefix.
    pub addresses: Vec<IpNet>,
}

impl Interface {
    /// `ip` and `port` as seen through this interface, which a link-local address must name.
    pub fn socket_address(&self, ip: IpAddr, port: u16) -> SocketAddr {
        match ip {
            IpAddr::V6(ip) if ip.is_unicast_link_local() => {
                SocketAddrV6::new(ip, port, 0, self.index).into()
            }
            _ => SocketAddr::new(ip, port),
        }
    }
}

impl fmt::Display for Interface {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.name)?;
        self.addresses
            .iter()
            .try_for_each(|address| write!(formatter, " {address}"))
    }
}

/// The interfaces that a job may use on this host.
#[derive(Clone, Debug)]
pub struct Network {
    /// At least one, the fastest first.
    pub interfaces: Vec<Interface>,
    /// Every address of this host, chosen or not.
    pub(crate) own: Vec<IpNet>,
}

impl Network {
    /// Applies the lists of `config`, which belong to the btl named `component`.
    pub fn discover(component: &str, config: &Config, job: &JobInfo) -> Result<Self> {
        let mut up: Vec<Interface> = Vec::new();
        let found = if_addrs::get_if_addrs().context("listing the network interfaces")?;
        for entry in found.into_iter().filter(|entry| entry.is_oper_up()) {
            let prefix = match &entry.addr {
                if_addrs::IfAddr::V4(address) => address.prefixlen,
                if_addrs::IfAddr::V6(address) => address.prefixlen,
            };
            let address = IpNet::new(entry.ip(), prefix).context("an interface's prefix")?;
            match up.iter_mut().find(|known| known.name == entry.name) {
                Some(known) => known.addresses.push(address),
                None => up.push(Interface {
                    speed: job.spans_hosts().then(|| speed(&entry.name)).flatten(),
                    index: entry.index.unwrap_or(0),
                    name: entry.name,
                    addresses: vec![address],
                }),
            }
        }
        Self::choose(component, config, job.spans_hosts(), up)
    }

    pub(crate) fn choose(
        component: &str,
        config: &Config,
        spans_hosts: bool,
        up: Vec<Interface>,
    ) -> Result<Self> {
        let filter = Filter::new(component, config)?;
        filter.warn_of_idle_entries(&up);
        let scopes: &[Scope] = match spans_hosts {
            true => &[Scope::Global, Scope::Link, Scope::Host],
            false => &[Scope::Host],
        };
        // Only the widest scope that has an address is used.
        let mut choices = scopes.iter().map(|&scope| {
            let allowed = |interface: &Interface, address: &IpNet| {
                Scope::of(address) == scope && (!spans_hosts || filter.allows(interface, address))
            };
            narrowed(&up, allowed)
        });
        let Some(mut interfaces) = choices.find(|choice| !choice.is_empty()) else {
            return Err(match spans_hosts {
                true => filter.leaves_nothing(&up),
                false => Error::unavailable("loopback is down; try `ip link set lo up`"),
            });
        };
        interfaces.sort_by_key(|interface| Reverse(interface.speed));
        if Scope::of(&interfaces[0].addresses[0]) == Scope::Host {
            interfaces[0].addresses.truncate(1);
        }
        let own = up.into_iter().flat_map(|up| up.addresses).collect();
        Ok(Self { interfaces, own })
    }

    /// Whether only this host can be reached.
    pub fn is_loopback(&self) -> bool {
        Scope::of(&self.interfaces[0].addresses[0]) == Scope::Host
    }
}

fn narrowed(up: &[Interface], allowed: impl Fn(&Interface, &IpNet) -> bool) -> Vec<Interface> {
    let narrow = |interface: &Interface| {
        let mut kept = interface.clone();
        kept.addresses.retain(|address| allowed(interface, address));
        kept.addresses.truncate(MOST_ADDRESSES);
        (!kept.addresses.is_empty()).then_some(kept)
    };
    up.iter().filter_map(narrow).collect()
}

fn speed(name: &str) -> Option<u32> {
    let text = std::fs::read_to_string(format!("/sys/class/net/{name}/speed")).ok()?;
    text.trim().parse().ok().filter(|&speed| speed > 0)
}

/// How far an address is valid.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Global,
    Link,
    Host,
}

impl Scope {
    fn of(address: &IpNet) -> Self {
        match address.addr() {
            ip if ip.is_loopback() => Self::Host,
            IpAddr::V6(ip) if ip.is_unicast_link_local() => Self::Link,
            _ => Self::Global,
        }
    }
}

/// An include list or an exclude list.
struct Filter<'a> {
    parameter: String,
    includes: bool,
    entries: Vec<(&'a str, Option<IpNet>)>,
}

impl<'a> Filter<'a> {
    fn new(component: &str, config: &'a Config) -> Result<Self> {
        let (includes, name, list) = match (&config.if_include[..], &config.if_exclude[..]) {
            ([], list) => (false, "if_exclude", list),
            (list, []) => (true, "if_include", list),
            _ => {
                return Err(Error::invalid(format_args!(
                    "btl_{component}_if_include and btl_{component}_if_exclude are both set; \
                     keep one"
                )));
            }
        };
        let parameter = format!("btl_{component}_{name}");
        let entry = |text: &'a String| match (text.parse::<IpNet>(), text.parse::<IpAddr>()) {
            (Ok(subnet), _) => Ok((text.as_str(), Some(subnet))),
            (_, Ok(address)) => Ok((text.as_str(), Some(address.into()))),
            _ if is_name(text) => Ok((text.as_str(), None)),
            _ => Err(Error::invalid(format_args!(
                "{parameter}: {text:?} is neither an interface's name nor a subnet; write a list \
                 as eth0,veth*,10.1.0.0/16"
            ))),
        };
        let entries = list.iter().map(entry).collect::<Result<_>>()?;
        Ok(Self {
            parameter,
            includes,
            entries,
        })
    }

    fn matches(entry: &(&str, Option<IpNet>), interface: &Interface, address: &IpNet) -> bool {
        match entry {
            (_, Some(subnet)) => subnet.contains(&address.addr()),
            (name, None) => {
                let [name, own] = [*name, &interface.name].map(str::to_ascii_lowercase);
                match name.strip_suffix('*') {
                    Some(start) => own.starts_with(start),
                    // `eth0:1` is a label for an address of `eth0`.
                    None => own == name || own.split(':').next() == Some(&name),
                }
            }
        }
    }

    fn allows(&self, interface: &Interface, address: &IpNet) -> bool {
        let mut entries = self.entries.iter();
        entries.any(|entry| Self::matches(entry, interface, address)) == self.includes
    }

    /// Exclude lists name what some hosts have and others lack, so only inclusions draw a warning.
    fn warn_of_idle_entries(&self, up: &[Interface]) {
        for entry in self.entries.iter().filter(|_| self.includes) {
            if narrowed(up, |up, address| Self::matches(entry, up, address)).is_empty() {
                let (parameter, entry, up) = (&self.parameter, entry.0, names(up));
                tracing::warn!("{parameter}: {entry:?} matches no interface; these are up: {up}");
            }
        }
    }

    fn leaves_nothing(&self, up: &[Interface]) -> Error {
        match up {
            [] => Error::unavailable("no network interface is up"),
            _ => Error::invalid(format_args!(
                "{} leaves no interface; these are up: {}",
                self.parameter,
                names(up)
            )),
        }
    }
}

/// An exclusion that matches nothing is silent, so a slip must not pass as the name of an interface
/// that this host lacks.
fn is_name(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-:@+".contains(c);
    let is_part_of_address = text.chars().all(|c| c.is_ascii_digit() || ".*".contains(c));
    !is_part_of_address && text.trim_end_matches('*').chars().all(is_plain)
}

fn names(interfaces: &[Interface]) -> String {
    let each: Vec<_> = interfaces.iter().map(Interface::to_string).collect();
    each.join(", ")
}

#[cfg(test)]
pub(crate) mod tests {
    use crate::ErrorKind;

    use super::*;
    use crate::kit::ip::params::tests::config;

    pub fn interfaces(lines: &[&str]) -> Vec<Interface> {
        let parse = |(index, line): (u32, &&str)| {
            let mut words = line.split(' ');
            Interface {
                name: words.next().unwrap().to_owned(),
                index,
                speed: None,
                addresses: words.map(|word| word.parse().unwrap()).collect(),
            }
        };
        (1..).zip(lines).map(parse).collect()
    }

    const LOOPBACK: &str = "lo 127.0.0.1/8 ::1/128";
    const HOST: &[&str] = &[
        LOOPBACK,
        "eth0 10.1.0.5/16 fd00::5/64 fe80::5/64",
        "ib0 10.2.0.5/16",
    ];

    fn chosen(up: &[&str], spans_hosts: bool, config: Config) -> Result<String> {
        let network = Network::choose("tcp", &config, spans_hosts, interfaces(up))?;
        Ok(names(&network.interfaces))
    }

    #[test]
    fn a_job_on_one_host_uses_loopback_whatever_the_lists_say() {
        for config in [config(&["eth0"], &[]), config(&[], &["lo"])] {
            assert_eq!(chosen(HOST, false, config).unwrap(), "lo 127.0.0.1/8");
        }
    }

    #[test]
    fn only_the_widest_scope_is_used() {
        let unlisted = |up| chosen(up, true, config(&[], &[])).unwrap();
        assert_eq!(
            unlisted(HOST),
            "eth0 10.1.0.5/16 fd00::5/64, ib0 10.2.0.5/16"
        );
        assert_eq!(unlisted(&[LOOPBACK, "eth0 fe80::5/64"]), "eth0 fe80::5/64");
        assert_eq!(unlisted(&["lo ::1/128"]), "lo ::1/128");
    }

    #[test]
    fn lists_take_names_subnets_and_addresses() {
        let listed = |include, exclude| chosen(HOST, true, config(include, exclude)).unwrap();
        assert_eq!(listed(&["IB0", "absent0"], &[]), "ib0 10.2.0.5/16");
        assert_eq!(listed(&["fd00::/8"], &[]), "eth0 fd00::5/64");
        assert_eq!(listed(&["10.1.0.5"], &[]), "eth0 10.1.0.5/16");
        assert_eq!(listed(&[], &["eth0", "127.0.0.1/8"]), "ib0 10.2.0.5/16");
        assert_eq!(listed(&[], &["eth*"]), "ib0 10.2.0.5/16");
        let labelled = ["eth0:1 10.1.0.6/16", "eth01 10.3.0.5/16"];
        let left = chosen(&labelled, true, config(&[], &["eth0"]));
        assert_eq!(left.unwrap(), "eth01 10.3.0.5/16");
    }

    #[test]
    fn lists_that_cannot_work_are_errors_that_name_the_cause() {
        for (config, cause) in [
            (config(&["eth0"], &["ib0"]), "both set"),
            (config(&["10.1.0.0/33"], &[]), "10.1.0.0/33"),
            (config(&[], &["\"eth0\""]), "neither"),
            (config(&[], &["eth0 ib0"]), "neither"),
            (config(&[], &["eth0;ib0"]), "neither"),
            (config(&[], &["^eth0"]), "neither"),
            (config(&[], &["10.1.0"]), "neither"),
            (config(&[], &["10.1.*"]), "neither"),
            (config(&["eth9"], &[]), "ib0 10.2.0.5/16"),
        ] {
            let error = chosen(HOST, true, config).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Invalid);
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
