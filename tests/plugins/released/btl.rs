//! The btl `demo`: fragments between the ranks of one host, over Unix sockets.
//!
//! Put your interconnect in place of the sockets, and keep `mica plugin check` passing.
//! `cargo doc --open -p mica-framework` describes the life cycle and the optional methods.

use std::io::IoSlice;
use std::os::fd::OwnedFd;

use mica_framework::btl::prelude::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{self, Errno};
use rustix::net::{self, AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};

/// Keeps this btl's proofs apart from those of others.
const PURPOSE: [u8; 8] = *b"greeting";
const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);

/// Each field is a parameter, which `mica info` lists: `--mca btl_demo_max_send 16k`.
#[derive(Params)]
pub struct Config {
    /// Largest payload that travels in one fragment.
    #[param(default = "32KiB", range = 64..=65536, level = 1)]
    max_send: Size,
}

/// A listening socket, and one connection for each direction to each peer.
pub struct Sockets {
    host: Host,
    listener: OwnedFd,
    address: Vec<u8>,
    outbound: PeerMap<Outbound>,
    inbound: Vec<Inbound>,
    packet: Vec<u8>,
}

struct Outbound {
    socket: OwnedFd,
    is_full: bool,
    is_broken: bool,
}

struct Inbound {
    socket: OwnedFd,
    /// Known once the first packet has proved it.
    peer: Option<PeerId>,
}

impl Btl for Sockets {
    type Params = Config;

    fn open(config: &Config, host: &Host) -> Result<Vec<Self>> {
        let listener = new_socket()?;
        // Given no name, the kernel picks an unused one, which leaves no file.
        net::bind(&listener, &SocketAddrUnix::new_unnamed()).context("bind")?;
        net::listen(&listener, 4096).context("listen")?;
        let name = net::getsockname(&listener).and_then(SocketAddrUnix::try_from);
        let name = name.context("getsockname")?;
        Ok(vec![Self {
            host: host.clone(),
            listener,
            address: name.abstract_name().unwrap_or_default().to_vec(),
            outbound: PeerMap::default(),
            inbound: Vec::new(),
            packet: vec![0; Header::SIZE + config.max_send.0],
        }])
    }

    fn caps(&self) -> Caps {
        Caps::send_up_to(self.packet.len() - Header::SIZE)
    }

    fn address(&self) -> Vec<u8> {
        self.address.clone()
    }

    fn connect(&mut self, peer: &Peer, addresses: &[&[u8]]) -> Result<()> {
        let (true, [address]) = (peer.is_local, addresses) else {
            return Err(Error::unreachable("it is on another host"));
        };
        let socket = new_socket()?;
        let address = SocketAddrUnix::new_abstract_name(address).context("the peer's address")?;
        net::connect(&socket, &address).map_err(Error::peer_lost)?;
        // Anyone on this host can connect, so the first packet proves who this is.
        let greeting = Header(self.host.job().name, 0);
        let proof = self.host.proof(PURPOSE, peer.name, 0);
        send_packet(&socket, greeting, &proof).map_err(Error::peer_lost)?;
        tracing::info!("connected to {peer}");
        let link = Outbound {
            socket,
            is_full: false,
            is_broken: false,
        };
        self.outbound.insert(peer.id, link);
        Ok(())
    }

    fn send(&mut self, to: PeerId, header: Header, payload: &[u8]) -> Sent {
        let Some(link) = self.outbound.get_mut(to) else {
            return Sent::Full;
        };
        match send_packet(&link.socket, header, payload) {
            Ok(_) => return Sent::Yes,
            Err(Errno::AGAIN) => link.is_full = true,
            Err(_) => link.is_broken = true,
        }
        Sent::Full
    }

    fn progress(&mut self, inbox: &mut Inbox<'_>) -> Result<usize> {
        let mut events = 0;
        match net::accept_with(&self.listener, FLAGS) {
            Ok(socket) => {
                self.inbound.push(Inbound { socket, peer: None });
                // More may be waiting, and all must be heard before a peer counts as lost.
                return Ok(1);
            }
            Err(Errno::AGAIN) => {}
            Err(error) => return Err(error).context("accept"),
        }
        for index in (0..self.inbound.len()).rev() {
            events += self.receive(index, inbox);
        }
        if events == 0 {
            events += self.tend_outbound(inbox);
        }
        Ok(events)
    }

    fn before_sleep(&mut self, wait: &mut WaitSet) {
        wait.readable(&self.listener);
        for link in &self.inbound {
            wait.readable(&link.socket);
        }
        for (_, link) in self.outbound.iter() {
            if link.is_full || link.is_broken {
                wait.writable(&link.socket);
            }
        }
    }

    fn describe(&self) -> String {
        "Unix sockets".into()
    }
}

impl Sockets {
    /// Takes one packet from a connection, if it has one. Returns how many things happened.
    fn receive(&mut self, index: usize, inbox: &mut Inbox<'_>) -> usize {
        let link = &mut self.inbound[index];
        let len = match io::read(&link.socket, &mut self.packet[..]) {
            Err(Errno::AGAIN) => return 0,
            outcome => outcome.unwrap_or(0),
        };
        let packet = self.packet[..len].split_first_chunk();
        let packet = packet.map(|(header, payload)| (Header::from_bytes(*header), payload));
        match (packet, link.peer) {
            (Some((header, payload)), Some(peer)) => inbox.deliver(peer, header, payload),
            (Some((Header(name, _), proof)), None) => link.peer = admit(&self.host, name, proof),
            (None, Some(peer)) => {
                inbox.lost(peer, Error::peer_lost("it closed its socket"));
                self.outbound.remove(peer);
            }
            (None, None) => {}
        }
        if packet.is_none() || link.peer.is_none() {
            self.inbound.swap_remove(index);
        }
        1
    }

    /// Notices room to send, and peers that ended without ever sending.
    fn tend_outbound(&mut self, inbox: &mut Inbox<'_>) -> usize {
        let (mut events, mut broken) = (0, None);
        for (peer, link) in self.outbound.iter_mut() {
            if link.is_broken {
                broken = Some(peer);
            } else if link.is_full && has_room(&link.socket) {
                link.is_full = false;
                events += 1;
            }
        }
        if let Some(peer) = broken {
            inbox.lost(peer, Error::peer_lost("it no longer listens"));
            self.outbound.remove(peer);
            events += 1;
        }
        events
    }
}

/// The peer that calls itself `name`, if it has proved that it is in the job.
fn admit(host: &Host, name: u64, proof: &[u8]) -> Option<PeerId> {
    let is_proved = host.verify(PURPOSE, name, 0, proof.try_into().ok()?);
    is_proved.then(|| host.identify(name))?
}

/// A socket that keeps packets whole and in order, and never blocks.
fn new_socket() -> Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None).context("socket")
}

fn send_packet(socket: &OwnedFd, header: Header, payload: &[u8]) -> io::Result<usize> {
    let header = header.to_bytes();
    let parts = [IoSlice::new(&header), IoSlice::new(payload)];
    net::sendmsg(socket, &parts, &mut Default::default(), SendFlags::NOSIGNAL)
}

fn has_room(socket: &OwnedFd) -> bool {
    let mut watch = [PollFd::new(socket, PollFlags::OUT)];
    poll(&mut watch, Some(&Timespec::default())) == Ok(1)
}

// Below sm and pcie, so that on one host a job uses it only when asked to.
mica_framework::export_btl!(Sockets, name = "demo", exclusivity = 400, reach = "host");
