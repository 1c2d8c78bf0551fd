//! Passes the descriptor of shared memory to another rank on the same host, with `SCM_RIGHTS`.
//!
//! A rank [listens](Listener) under a random name in the abstract namespace. Another
//! [dials](Link::dial) it and [offers](Link::offer) a descriptor, without waiting for it to accept.
//! Both check that the other has the same user, and an offer proves the job's secret. The link then
//! serves as a doorbell, and its closing shows that the peer is gone.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use crate::descriptors::{Need, Shortage};
use crate::{Context, Error, Host, PeerId, Result};

/// The length of a listener's address.
pub const ADDRESS_LEN: usize = 16;

const PURPOSE: [u8; 8] = *b"fd offer";
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
/// An offer is the sender's name, its note and two words of proof.
type Offer = [[u8; 8]; 4];

/// The id of the process at the other end of a local socket, or 0 if its PID namespace is hidden
/// from here. It is an error if it belongs to another user.
pub fn own_users_process(socket: BorrowedFd<'_>) -> Result<i32> {
    // Not through `rustix`, whose type cannot hold the 0.
    let mut peer = libc::ucred {
        pid: 0,
        uid: u32::MAX,
        gid: 0,
    };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    let (fd, answer) = (socket.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `answer` points to `len` writable bytes.
    if unsafe {
        libc::getsockopt(
            fd,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            answer,
            &raw mut len,
        )
    } != 0
    {
        return Err(std::io::Error::last_os_error()).context("SO_PEERCRED");
    }
    match peer.uid == rustix::process::geteuid().as_raw() {
        true => Ok(peer.pid),
        false => Err(Error::unreachable(format_args!(
            "it belongs to user {}",
            peer.uid
        ))),
    }
}

fn socket(need: Need) -> Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)
        .map_err(|cause| need.explain("opening a local socket", cause))
}

fn name_of(address: &[u8]) -> Result<SocketAddrUnix> {
    let number = address
        .try_into()
        .map(u128::from_le_bytes)
        .context("a local socket's address")?;
    SocketAddrUnix::new_abstract_name(format!("mica-{number:032x}").as_bytes())
        .context("naming a socket")
}

/// Where other ranks' links arrive. Its descriptor is readable when one waits.
pub struct Listener {
    socket: OwnedFd,
    address: [u8; ADDRESS_LEN],
    need: Need,
    shortage: Shortage,
}

impl Listener {
    /// Listens under a fresh name.
    pub fn open(host: &Host) -> Result<Self> {
        let need = Need::reserve(2 * u64::from(host.job().local_size));
        let address = crate::random()?;
        let socket = socket(need)?;
        net::bind(&socket, &name_of(&address)?).context("binding a local socket")?;
        net::listen(&socket, i32::MAX).context("listening on a local socket")?;
        Ok(Self {
            socket,
            address,
            need,
            shortage: Shortage::default(),
        })
    }

    /// What to [dial](Link::dial).
    pub fn address(&self) -> [u8; ADDRESS_LEN] {
        self.address
    }

    /// The next link that waits. Those of other users are dropped.
    pub fn accept(&self) -> Result<Option<Link>> {
        loop {
            // The link's offer will need a descriptor too, and is lost if there is none.
            let for_offer = rustix::io::fcntl_dupfd_cloexec(&self.socket, 0);
            match for_offer.and_then(|_held| net::accept_with(&self.socket, FLAGS)) {
                Ok(socket) => match Link::checked(socket, self.need) {
                    Ok(link) => return Ok(Some(link)),
                    Err(cause) => tracing::info!("dropped a local connection: {cause}"),
                },
                Err(Errno::AGAIN) => return Ok(None),
                Err(Errno::INTR | Errno::CONNABORTED) => {}
                Err(cause) if self.shortage.may_pass(cause) => return Ok(None),
                Err(cause) => return Err(self.need.explain("accepting a local connection", cause)),
            }
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// What has come over a [`Link`].
pub enum Notice {
    /// A member of the job has offered a descriptor.
    Offer {
        /// Who.
        from: PeerId,
        /// What it calls itself on the wire, for an offer in return.
        name: u64,
        /// The number that it sent along.
        note: u64,
        /// What to give to [`SharedMemory::attach`](crate::SharedMemory::attach).
        memory: OwnedFd,
    },
    /// The doorbell.
    Ring,
    /// The other side has closed, or is no member of the job. Drop the link.
    Closed,
}

/// A connection to another rank. Its descriptor is readable when a [`Notice`] waits.
pub struct Link {
    socket: OwnedFd,
    process: i32,
    need: Need,
}

impl Link {
    /// Connects from the rank that owns `own` to the listener at `address`. `None` means that its
    /// queue is full: try again.
    pub fn dial(own: &Listener, address: &[u8]) -> Result<Option<Self>> {
        let socket = socket(own.need)?;
        match net::connect(&socket, &name_of(address)?) {
            Ok(()) => Self::checked(socket, own.need).map(Some),
            Err(Errno::AGAIN | Errno::INTR) => Ok(None),
            Err(Errno::CONNREFUSED) => Err(Error::unreachable(
                "it has ended, or is in another network namespace",
            )),
            Err(cause) => Err(cause).context("connecting to a local socket"),
        }
    }

    fn checked(socket: OwnedFd, need: Need) -> Result<Self> {
        let process = own_users_process(socket.as_fd())?;
        Ok(Self {
            socket,
            process,
            need,
        })
    }

    /// The other side's process id, unless it lies in a PID namespace that is hidden from here.
    pub fn process(&self) -> Option<i32> {
        (self.process > 0).then_some(self.process)
    }

    /// Sends `memory` and a `note` to the peer named `to`. `false` means: try again.
    pub fn offer(&self, host: &Host, to: u64, note: u64, memory: BorrowedFd<'_>) -> Result<bool> {
        let (name, proof) = (host.job().name.to_le_bytes(), host.proof(PURPOSE, to, note));
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, fds) = (SendAncillaryBuffer::new(&mut space), [memory]);
        control.push(SendAncillaryMessage::ScmRights(&fds));
        let parts = [&name[..], &note.to_le_bytes(), &proof].concat();
        match net::sendmsg(
            &self.socket,
            &[IoSlice::new(&parts)],
            &mut control,
            SendFlags::NOSIGNAL,
        ) {
            Ok(_) => Ok(true),
            // The kernel limits the descriptors that one user has in flight.
            Err(Errno::AGAIN | Errno::INTR | Errno::TOOMANYREFS) => Ok(false),
            Err(Errno::PIPE | Errno::CONNRESET) => Err(Error::peer_lost("it has ended")),
            Err(cause) => Err(cause).context("passing shared memory"),
        }
    }

    /// Makes the other side's descriptor readable.
    pub fn ring(&self) {
        // A full socket is readable already, and a closed one shows as a notice.
        let _ = net::send(&self.socket, &[0], SendFlags::NOSIGNAL);
    }

    /// The next notice, if one waits.
    pub fn notice(&self, host: &Host) -> Result<Option<Notice>> {
        let mut offer = Offer::default();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let into = &mut [IoSliceMut::new(offer.as_flattened_mut())];
        let received = match net::recvmsg(&self.socket, into, &mut control, RecvFlags::CMSG_CLOEXEC)
        {
            Ok(received) => received,
            // A reset comes before what the peer sent first, and the end of the stream after it.
            Err(Errno::CONNRESET | Errno::INTR) => return self.notice(host),
            Err(Errno::AGAIN) => return Ok(None),
            Err(cause) => return Err(cause).context("reading a local socket"),
        };
        if received.bytes == 1 {
            return Ok(Some(Notice::Ring));
        }
        let [name, note, ..] = offer.map(u64::from_le_bytes);
        let proof = offer[2..]
            .as_flattened()
            .try_into()
            .context("an offer's proof")?;
        let is_proven =
            received.bytes == size_of::<Offer>() && host.verify(PURPOSE, name, note, proof);
        let from = is_proven.then(|| host.identify(name)).flatten();
        let memory = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
            _ => None,
        });
        match (from, memory) {
            (Some(from), Some(memory)) => Ok(Some(Notice::Offer {
                from,
                name,
                note,
                memory,
            })),
            (Some(_), None) if received.flags.contains(ReturnFlags::CTRUNC) => {
                Err(self.need.explain("receiving shared memory", Errno::MFILE))
            }
            _ => Ok(Some(Notice::Closed)),
        }
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
