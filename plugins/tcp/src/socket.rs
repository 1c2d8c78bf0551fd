//! Making sockets.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use rustix::io::Errno;
use socket2::{Domain, Socket, TcpKeepalive, Type};

use crate::params::Config;

/// A socket for `address`'s family. Those that a listener accepts inherit its settings.
///
/// `is_internal` says that its packets never leave this host.
pub fn open(address: SocketAddr, config: &Config, is_internal: bool) -> io::Result<Socket> {
    let domain = Domain::for_address(address);
    let socket = Socket::new(domain, Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_nodelay(true)?;
    if config.sndbuf.0 > 0 {
        socket.set_send_buffer_size(config.sndbuf.0)?;
    }
    if config.rcvbuf.0 > 0 {
        socket.set_recv_buffer_size(config.rcvbuf.0)?;
    }
    if is_internal {
        // Nothing is congested here, and the pacing of a default such as BBR only costs time.
        // A kernel that refuses is merely slower.
        socket.set_tcp_congestion(b"reno").ok();
    } else {
        let second = Duration::from_secs(1);
        let probes = TcpKeepalive::new()
            .with_time((config.stall_limit() / 2).max(second))
            .with_interval((config.stall_limit() / 10).max(second));
        socket.set_tcp_keepalive(&probes)?;
        socket.set_tcp_user_timeout(Some(config.stall_limit()))?;
    }
    Ok(socket)
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::MFILE)
}
