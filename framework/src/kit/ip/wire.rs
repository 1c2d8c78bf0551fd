//! Socket addresses as bytes: 16 of IP address, with IPv4 mapped into IPv6, and 2 of port.

use std::net::{Ipv6Addr, SocketAddr, SocketAddrV6};

use crate::{Error, Result};

/// The length of a published address.
pub const PUBLISHED: usize = 18;

/// The length of an address in an av: the published form, and this host's number for the
/// interface of a link-local address.
pub const STORED: usize = PUBLISHED + 4;

/// The form that an av keeps.
pub fn store(address: SocketAddr) -> [u8; STORED] {
    let (ip, scope) = match address {
        SocketAddr::V4(address) => (address.ip().to_ipv6_mapped(), 0),
        SocketAddr::V6(address) => (*address.ip(), address.scope_id()),
    };
    let mut bytes = [0; STORED];
    bytes[..16].copy_from_slice(&ip.octets());
    bytes[16..18].copy_from_slice(&address.port().to_le_bytes());
    bytes[18..].copy_from_slice(&scope.to_le_bytes());
    bytes
}

/// The reverse of [`store`]. It also reads one published address.
pub fn load(bytes: &[u8]) -> Option<SocketAddr> {
    let (&ip, rest) = bytes.split_first_chunk::<16>()?;
    let (&port, rest) = rest.split_first_chunk()?;
    let scope = rest.first_chunk().copied().map_or(0, u32::from_le_bytes);
    let (ip, port) = (Ipv6Addr::from(ip), u16::from_le_bytes(port));
    Some(match ip.to_ipv4_mapped() {
        Some(ip) => (ip, port).into(),
        None => SocketAddrV6::new(ip, port, 0, scope).into(),
    })
}

/// The form in which a module publishes where it listens.
pub fn publish(addresses: impl IntoIterator<Item = SocketAddr>) -> Vec<u8> {
    let published = |address| store(address).into_iter().take(PUBLISHED);
    addresses.into_iter().flat_map(published).collect()
}

/// The reverse of [`publish`].
pub fn parse(bytes: &[u8]) -> Result<Vec<SocketAddr>> {
    match bytes.as_chunks::<PUBLISHED>() {
        (addresses @ [_, ..], []) => Ok(addresses.iter().filter_map(|a| load(a)).collect()),
        _ => Err(Error::unreachable("its address is malformed")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_these_bytes() {
        let address = "10.1.2.3:258".parse().unwrap();
        let bytes = b"\0\0\0\0\0\0\0\0\0\0\xff\xff\x0a\x01\x02\x03\x02\x01";
        assert_eq!(publish([address]), bytes);
        assert_eq!(parse(bytes).unwrap(), [address]);
    }

    #[test]
    fn the_interface_of_a_link_local_address_is_stored() {
        let address = "[fe80::1%7]:9".parse().unwrap();
        assert_eq!(load(&store(address)), Some(address));
    }
}
