//! Making sockets.

use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::Duration;
use std::{io, mem};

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

/// The state of the bytes that a socket has taken.
pub enum Queue {
    /// All are acknowledged.
    Empty,
    /// Some are on their way.
    Moving,
    /// None can leave, and the peer's kernel has answered the last zero-window probe.
    Answered,
    /// None can leave, and a zero-window probe has had no answer yet.
    Probing,
}

pub fn queue(socket: &Socket) -> io::Result<Queue> {
    let (fd, mut queued) = (socket.as_raw_fd(), 0 as libc::c_int);
    let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: `tcp_info` is plain integers, for which zero is valid. The kernel writes an int for
    // the first request, and at most `len` bytes for the second.
    let info = unsafe {
        let mut info: libc::tcp_info = mem::zeroed();
        let place = (&raw mut info).cast();
        if libc::ioctl(fd, libc::TIOCOUTQ, &raw mut queued) < 0
            || libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, place, &raw mut len) < 0
        {
            return Err(io::Error::last_os_error());
        }
        info
    };
    Ok(match (queued, info.tcpi_unacked, info.tcpi_probes) {
        (0, ..) => Queue::Empty,
        (_, 1.., _) => Queue::Moving,
        (.., 0) => Queue::Answered,
        _ => Queue::Probing,
    })
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::MFILE)
}
