//! Making sockets, and finding descriptors for them.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use mica_framework::Error;
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Socket, TcpKeepalive, Type};

use crate::params::Config;

/// Descriptors left for the program's own files, and for the rest of Mica.
const SPARE_DESCRIPTORS: u64 = 64;

/// A socket for `address`'s family. Those that a listener accepts inherit its settings.
///
/// `is_internal` says that its packets never leave this host.
pub fn open(address: SocketAddr, config: &Config, is_internal: bool) -> io::Result<Socket> {
    let domain = Domain::for_address(address);
    let socket = with_descriptor(|| Socket::new(domain, Type::STREAM.nonblocking(), None))?;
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

/// Calls `make`, and again with the soft limit on open files raised if that was in the way.
pub fn with_descriptor<T>(mut make: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    match make() {
        Err(error) if is_out_of_descriptors(&error) && raise_limit(u64::MAX) => make(),
        outcome => outcome,
    }
}

/// Makes room for `sockets` descriptors, so that they do not use up the program's.
pub fn reserve_descriptors(sockets: u64) {
    raise_limit(sockets + SPARE_DESCRIPTORS);
}

/// Raises the soft limit toward `wanted`, and says whether it rose.
fn raise_limit(wanted: u64) -> bool {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = wanted.min(maximum.unwrap_or(u64::MAX));
    let raised = Rlimit {
        current: Some(wanted),
        maximum,
    };
    current.is_some_and(|soft| soft < wanted) && setrlimit(Resource::Nofile, raised).is_ok()
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::MFILE)
}

/// The error for a process at its hard limit, which holds `held` of the `most` sockets that the
/// job can need.
pub fn limit_too_low(held: u64, most: u64) -> Error {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(0);
    let needed = limit + most.saturating_sub(held) + SPARE_DESCRIPTORS;
    Error::failed(format_args!(
        "the hard limit of {limit} open files is too low: this job needs up to {needed} in each \
         rank; raise it with `ulimit -n {needed}`"
    ))
}
