//! The UDP socket, with many datagrams to a system call. Neither `rustix` nor `socket2` has
//! `recvmmsg` or segmentation offload, so this file calls libc.

use std::io::{self, IoSlice};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::{mem, ptr};

use arrayvec::ArrayVec;
use libc::{c_int, mmsghdr};
use rustix::net::sockopt;
use socket2::{Domain, SockAddr, SockAddrStorage, Type};

use crate::params::Config;
use crate::protocol::BATCH;

/// Packets from one call of `receive`.
pub const PACKETS: usize = 8;
/// The most bytes in a packet, which offload may have joined from several datagrams.
const PACKET: usize = 65536;
/// What the kernel will cut up for one message: bytes, and datagrams.
const RUN: (usize, usize) = (65000, 64);
/// The headers of IPv6 and UDP, and of IPv4 and UDP.
const HEADERS: (usize, usize) = (48, 28);

/// A datagram in two parts.
pub type Datagram<'a> = [IoSlice<'a>; 2];

pub struct Socket {
    inner: socket2::Socket,
    is_ipv6: bool,
    segments: bool,
    /// The kernel has reported an error, so its queue of them is worth a look.
    pub has_errors: bool,
}

impl Socket {
    /// Binds to `address`. On the IPv6 wildcard it serves IPv4 too.
    pub fn open(address: SocketAddr, config: &Config) -> io::Result<Self> {
        let inner = socket2::Socket::new(
            Domain::for_address(address),
            Type::DGRAM.nonblocking(),
            None,
        )?;
        inner.set_recv_buffer_size(config.socket_buffer.0)?;
        inner.set_send_buffer_size(config.socket_buffer.0)?;
        let mut socket = Self {
            inner,
            is_ipv6: address.is_ipv6(),
            segments: false,
            has_errors: false,
        };
        // Errors show when a peer's port has closed. A narrower link on the way may fragment.
        socket.set(libc::SOL_IP, libc::IP_RECVERR, 1)?;
        socket.set(libc::SOL_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_DONT)?;
        if socket.is_ipv6 {
            socket.inner.set_only_v6(false)?;
            socket.set(libc::SOL_IPV6, libc::IPV6_RECVERR, 1)?;
        }
        // Linux 5.0 has both kinds of offload, and one older than 4.18 would ignore the request.
        socket.segments = config.offload && socket.set(libc::SOL_UDP, libc::UDP_GRO, 1).is_ok();
        socket.inner.bind(&address.into())?;
        Ok(socket)
    }

    fn set(&self, level: c_int, option: c_int, value: c_int) -> io::Result<()> {
        let (fd, len) = (self.inner.as_raw_fd(), size_of::<c_int>() as u32);
        // SAFETY: each option that is set here takes an int, and the kernel only reads it.
        match unsafe { libc::setsockopt(fd, level, option, (&raw const value).cast(), len) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub fn port(&self) -> io::Result<u16> {
        Ok(self
            .inner
            .local_addr()?
            .as_socket()
            .map_or(0, |at| at.port()))
    }

    /// The receive buffer that the kernel granted.
    pub fn capacity(&self) -> io::Result<usize> {
        self.inner.recv_buffer_size()
    }

    /// Sends what it can. What it cannot is lost, as it might be anywhere on the way.
    #[inline]
    pub fn send(&mut self, mut to: SocketAddr, mut datagrams: &[Datagram<'_>]) {
        if let (true, IpAddr::V4(ip)) = (self.is_ipv6, to.ip()) {
            to.set_ip(ip.to_ipv6_mapped().into());
        }
        let to = SockAddr::from(to);
        // The first failure may be the report of an earlier datagram's fate.
        let mut may_retry = true;
        while !datagrams.is_empty() {
            match self.send_some(&to, datagrams) {
                Ok(count) => datagrams = &datagrams[count..],
                Err(error) => {
                    self.has_errors = true;
                    let errno = error.raw_os_error().unwrap_or(0);
                    let refuses_offload =
                        matches!(errno, libc::EIO | libc::EINVAL | libc::EMSGSIZE);
                    if self.segments && datagrams.len() > 1 && refuses_offload && !may_retry {
                        self.segments = false;
                    } else if !mem::take(&mut may_retry) {
                        return;
                    }
                }
            }
        }
    }

    /// One system call. Returns how many datagrams went.
    #[inline]
    fn send_some(&self, to: &SockAddr, mut datagrams: &[Datagram<'_>]) -> io::Result<usize> {
        let mut controls = ArrayVec::<SegmentSize, { BATCH + 1 }>::new();
        let mut messages = ArrayVec::<mmsghdr, { BATCH + 1 }>::new();
        while !datagrams.is_empty() && !messages.is_full() {
            let run;
            (run, datagrams) =
                datagrams.split_at(if self.segments { run_len(datagrams) } else { 1 });
            let mut message = empty_message();
            let header = &mut message.msg_hdr;
            (header.msg_name, header.msg_namelen) = (to.as_ptr().cast_mut().cast(), to.len());
            (header.msg_iov, header.msg_iovlen) =
                (run.as_ptr().cast_mut().cast(), (2 * run.len()) as _);
            if run.len() > 1 {
                controls.push(SegmentSize::new(len(&run[0])));
                header.msg_controllen = size_of::<SegmentSize>() as _;
            }
            messages.push(message);
        }
        let with_control = messages.iter_mut().filter(|m| m.msg_hdr.msg_controllen > 0);
        for (message, control) in with_control.zip(&controls) {
            message.msg_hdr.msg_control = ptr::from_ref(control).cast_mut().cast();
        }
        let (fd, count) = (self.inner.as_raw_fd(), messages.len() as u32);
        // SAFETY: the messages point at `to`, `controls` and `datagrams`, which outlive the call
        // and are only read. An `IoSlice` has the layout of an `iovec`.
        let sent = unsafe { libc::sendmmsg(fd, messages.as_mut_ptr(), count, 0) };
        let sent = usize::try_from(sent).map_err(|_| io::Error::last_os_error())?;
        Ok(messages[..sent]
            .iter()
            .map(|m| m.msg_hdr.msg_iovlen / 2)
            .sum())
    }

    /// Fills `packets` with up to `most` of those that are waiting.
    #[inline]
    pub fn receive(&mut self, packets: &mut Packets, most: usize) {
        let mut vectors: ArrayVec<_, PACKETS> = (0..most).map(|n| packets.vector(n)).collect();
        let mut messages = ArrayVec::<_, PACKETS>::new();
        for (index, vector) in vectors.iter_mut().enumerate() {
            let mut message = empty_message();
            packets.aim(index, &mut message, vector);
            messages.push(message);
        }
        let (fd, count) = (self.inner.as_raw_fd(), most as u32);
        // SAFETY: the messages point at `vectors` and into `packets`, with their true sizes.
        let got = unsafe { libc::recvmmsg(fd, messages.as_mut_ptr(), count, 0, ptr::null_mut()) };
        self.has_errors |=
            got < 0 && io::Error::last_os_error().kind() != io::ErrorKind::WouldBlock;
        let filled = messages.iter().take(got.max(0) as usize);
        packets.lens = filled.map(|message| message.msg_len as usize).collect();
    }

    /// Takes one report from the queue of errors. If it is that a port was closed, `packets` has
    /// the start of the datagram and its destination; otherwise it is empty.
    pub fn receive_refusal(&mut self, packets: &mut Packets) {
        // SAFETY: these are plain integers, for which zero is valid.
        let mut report: Report = unsafe { mem::zeroed() };
        let (mut message, mut vector) = (empty_message(), packets.vector(0));
        packets.aim(0, &mut message, &mut vector);
        message.msg_hdr.msg_control = (&raw mut report).cast();
        message.msg_hdr.msg_controllen = size_of::<Report>() as _;
        let fd = self.inner.as_raw_fd();
        // SAFETY: the message points at `packets`, `vector` and `report`, with their true sizes.
        let got = unsafe { libc::recvmsg(fd, &raw mut message.msg_hdr, libc::MSG_ERRQUEUE) };
        self.has_errors = got >= 0;
        packets.lens.clear();
        if got >= 0 && report.error.ee_errno == libc::ECONNREFUSED as u32 {
            packets.lens.push(got as usize);
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inner.as_fd()
    }
}

/// Room for received packets, and those that it has.
pub struct Packets {
    bytes: Vec<u8>,
    senders: [libc::sockaddr_in6; PACKETS],
    lens: ArrayVec<usize, PACKETS>,
}

impl Packets {
    pub fn new() -> Self {
        Self {
            bytes: vec![0; PACKETS * PACKET],
            // SAFETY: these are plain integers, for which zero is valid.
            senders: unsafe { mem::zeroed() },
            lens: ArrayVec::new(),
        }
    }

    pub fn count(&self) -> usize {
        self.lens.len()
    }

    #[inline]
    pub fn bytes(&self, index: usize) -> &[u8] {
        &self.bytes[index * PACKET..][..self.lens[index]]
    }

    /// The other end's address.
    pub fn address(&self, index: usize) -> Option<SocketAddr> {
        let mut storage = SockAddrStorage::zeroed();
        // SAFETY: the storage has room for any address. The kernel wrote one of either family here,
        // and the length covers both.
        let address = unsafe {
            *storage.view_as() = self.senders[index];
            SockAddr::new(storage, size_of::<libc::sockaddr_in6>() as u32)
        };
        let mut address = address.as_socket()?;
        address.set_ip(address.ip().to_canonical());
        Some(address)
    }

    #[inline]
    fn vector(&mut self, index: usize) -> libc::iovec {
        assert!(index < PACKETS);
        libc::iovec {
            iov_base: self.bytes.as_mut_ptr().wrapping_add(index * PACKET).cast(),
            iov_len: PACKET,
        }
    }

    #[inline]
    fn aim(&mut self, index: usize, message: &mut mmsghdr, vector: &mut libc::iovec) {
        let header = &mut message.msg_hdr;
        header.msg_name = (&raw mut self.senders[index]).cast();
        header.msg_namelen = size_of::<libc::sockaddr_in6>() as u32;
        (header.msg_iov, header.msg_iovlen) = (vector, 1);
    }
}

/// The control message that has the kernel cut a run into datagrams.
#[repr(C)]
struct SegmentSize {
    header: libc::cmsghdr,
    size: u16,
}

impl SegmentSize {
    fn new(size: usize) -> Self {
        // SAFETY: these are plain integers, for which zero is valid.
        let mut control: Self = unsafe { mem::zeroed() };
        control.header.cmsg_len = (size_of::<libc::cmsghdr>() + size_of::<u16>()) as _;
        (control.header.cmsg_level, control.header.cmsg_type) = (libc::SOL_UDP, libc::UDP_SEGMENT);
        control.size = size as u16;
        control
    }
}

/// The one control message that comes with an error.
#[repr(C)]
struct Report {
    header: libc::cmsghdr,
    error: libc::sock_extended_err,
    offender: libc::sockaddr_in6,
}

#[inline]
fn empty_message() -> mmsghdr {
    // SAFETY: these are integers and pointers, for which zero is valid.
    unsafe { mem::zeroed() }
}

fn len(datagram: &Datagram<'_>) -> usize {
    datagram[0].len() + datagram[1].len()
}

/// How many datagrams can go as one packet: all of one size, but for a shorter last one.
#[inline]
fn run_len(datagrams: &[Datagram<'_>]) -> usize {
    let size = len(&datagrams[0]);
    let most = &datagrams[..datagrams.len().min(RUN.1).min((RUN.0 / size).max(1))];
    let equal = most.iter().take_while(|&other| len(other) == size).count();
    equal + usize::from(most.get(equal).is_some_and(|next| len(next) < size))
}

/// The largest datagram that the route to `target` carries whole. No packet is sent.
pub fn largest_datagram(target: SocketAddr) -> io::Result<usize> {
    let any: IpAddr = match target {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(target)?;
    Ok(match target {
        SocketAddr::V6(_) => (sockopt::ipv6_mtu(&socket)? as usize).saturating_sub(HEADERS.0),
        SocketAddr::V4(_) => (sockopt::ip_mtu(&socket)? as usize).saturating_sub(HEADERS.1),
    })
}
