//! One copy of the modex for a host.
//!
//! With a shared av, a host's first rank fetches records for all. The others send it a rank's
//! number in a local datagram, and it answers with the record's handle. It holds nothing that they
//! wait for but that answer, so if it dies or is stopped they time out and ask the launcher.

use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use mica_framework::Host;
use mica_framework::av::Handle;

use crate::threads;

/// A rank, then the handle of its record. Without the handle it is a request, or a refusal.
const RANK: usize = size_of::<u32>();
const ANSWER: usize = RANK + size_of::<Handle>();
/// The pause before trying again, and the longest that an answer waits for room.
const PAUSE: Duration = Duration::from_millis(2);

/// The socket of a rank on this host. Only the job knows its name before it is bound.
fn address(host: &Host, local_rank: u32) -> io::Result<SocketAddr> {
    let purpose = format!("modex {}.{local_rank}", host.job().host_index);
    let code = u128::from_le_bytes(host.mac(purpose.as_bytes()));
    SocketAddr::from_abstract_name(format!("mica-modex-{code:032x}"))
}

/// The thread of a host's first rank that answers the others.
pub struct Server {
    socket: Arc<(UnixDatagram, AtomicBool)>,
    thread: JoinHandle<()>,
}

impl Server {
    /// `fetch` gives the handle of a rank's record, and may block.
    pub fn start(
        host: &Host,
        fetch: impl Fn(u32) -> Option<Handle> + Send + 'static,
    ) -> io::Result<Self> {
        let socket = UnixDatagram::bind_addr(&address(host, 0)?)?;
        socket.set_write_timeout(Some(PAUSE))?;
        let socket = Arc::new((socket, AtomicBool::new(false)));
        let shared = socket.clone();
        let thread = threads::spawn("mica-modex-host", move || {
            let (socket, is_closed) = &*shared;
            let mut rank = [0; RANK];
            while !is_closed.load(Relaxed) {
                if let Ok((RANK, client)) = socket.recv_from(&mut rank) {
                    let handle = fetch(u32::from_le_bytes(rank)).map(|it| it.0.to_le_bytes());
                    let answer = [&rank[..], handle.as_slice().as_flattened()].concat();
                    // A client that gets no answer asks the launcher.
                    socket.send_to_addr(&answer, &client).ok();
                }
            }
        })?;
        Ok(Self { socket, thread })
    }

    /// Tells the thread to end.
    pub fn stop(self) -> JoinHandle<()> {
        self.socket.1.store(true, Relaxed);
        self.socket.0.shutdown(Shutdown::Both).ok();
        self.thread
    }
}

/// Another rank's way to the [`Server`].
pub struct Client {
    socket: UnixDatagram,
    server: SocketAddr,
    timeout: Duration,
    is_connected: bool,
    /// The last request has had no answer, so no other is sent until one comes.
    has_lapsed: bool,
}

impl Client {
    pub fn open(host: &Host, timeout: Duration) -> io::Result<Self> {
        let socket = UnixDatagram::bind_addr(&address(host, host.job().local_rank)?)?;
        socket.set_write_timeout(Some(timeout))?;
        Ok(Self {
            socket,
            server: address(host, 0)?,
            timeout,
            is_connected: false,
            has_lapsed: false,
        })
    }

    /// The handle of a rank's record in the host's copy, if the server gives it in time.
    pub fn ask(&mut self, rank: u32) -> Option<Handle> {
        if self.has_lapsed {
            let flags = rustix::net::RecvFlags::DONTWAIT;
            rustix::net::recv(&self.socket, &mut [0; ANSWER], flags).ok()?;
        }
        let answer = self.exchange(rank);
        self.has_lapsed = answer.is_err();
        let lapse = |cause: &_| tracing::info!("the host's first rank does not answer: {cause}");
        answer.inspect_err(lapse).ok()?
    }

    fn exchange(&mut self, rank: u32) -> io::Result<Option<Handle>> {
        let (rank, deadline) = (rank.to_le_bytes(), Instant::now() + self.timeout);
        let time_left = || {
            let left = deadline.checked_duration_since(Instant::now());
            left.ok_or(ErrorKind::TimedOut)
        };
        // The server may leave the launcher's barrier later than this rank. Once connected, the
        // socket takes datagrams from nobody else.
        while !self.is_connected {
            self.is_connected = self.socket.connect_addr(&self.server).is_ok();
            if !self.is_connected {
                std::thread::sleep(PAUSE.min(time_left()?));
            }
        }
        self.socket.send(&rank)?;
        loop {
            let mut answer = [0; ANSWER];
            self.socket.set_read_timeout(Some(time_left()?))?;
            let len = match self.socket.recv(&mut answer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                len => len?,
            };
            if let Some(handle) = answer[..len].strip_prefix(&rank) {
                return Ok(handle.try_into().ok().map(u64::from_le_bytes).map(Handle));
            }
        }
    }
}
