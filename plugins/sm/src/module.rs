//! The btl interface, over the two directions and their sockets.

use mica_framework::Span;
use mica_framework::btl::prelude::*;
use mica_framework::btl::{Access, Packer, Registration, Started, Transfer};

use crate::inbound::{self, Inbound};
use crate::memory;
use crate::outbound::Outbound;
use crate::params::Config;
use crate::single_copy::{self, Direction};
use crate::sockets::{Socket, Sockets};

pub struct Sm {
    caps: Caps,
    name: u64,
    /// Whether peers outlive one another, with no launcher to end them together.
    is_open: bool,
    sockets: Sockets,
    inbound: Inbound,
    outbound: Outbound,
}

impl Btl for Sm {
    type Params = Config;

    fn open(config: &Config, host: &Host) -> Result<Vec<Self>> {
        let fifo_size = config.fifo_size(host.job());
        let fifo_limit = memory::writer(host, &memory::create(fifo_size)?.0)?.max_payload();
        let caps = Caps {
            eager_limit: config.eager_limit.0,
            latency: 1,
            bandwidth: 100_000,
            direct_from: config.single_copy_from().unwrap_or(0),
            direct_uses_cpu: true,
            device_ipc: true,
            ..Caps::send_up_to(config.max_send_size.0.min(fifo_limit))
        };
        tracing::debug!(
            fifo_size,
            caps.max_payload,
            single_copy_from = caps.direct_from,
            "opened"
        );
        let (sockets, inbound) = (Sockets::open(host)?, Inbound::new(host)?);
        Ok(vec![Self {
            caps,
            name: host.job().name,
            is_open: host.job().is_open,
            sockets,
            inbound,
            outbound: Outbound::new(host, fifo_size),
        }])
    }

    fn caps(&self) -> Caps {
        self.caps
    }

    fn address(&self) -> Vec<u8> {
        self.sockets.listener.address().to_vec()
    }

    fn connect(&mut self, peer: &Peer, addresses: &[&[u8]]) -> Result<()> {
        match addresses {
            [address] if peer.is_local => {
                self.outbound.connect(peer, address, &self.sockets)?;
                self.pair_new_fifos()
            }
            _ => Err(Error::unreachable("it is on another host")),
        }
    }

    #[inline(always)]
    fn send(&mut self, to: PeerId, header: Header, payload: &[u8]) -> Sent {
        (self.outbound)
            .send(to, |writer| Some(writer.push(header, payload)))
            .unwrap_or(Sent::Full)
    }

    fn send_packed(&mut self, to: PeerId, header: Header, payload: &Packer<'_>) -> Option<Sent> {
        (self.outbound).send(to, |writer| writer.push_packed(header, payload))
    }

    #[inline(always)]
    fn progress(&mut self, inbox: &mut Inbox<'_>) -> Result<usize> {
        let entries = self.inbound.poll(inbox);
        self.serve_sockets_if_due(entries, entries == 0, inbox)
    }

    #[inline(always)]
    fn spin(&mut self, inbox: &mut Inbox<'_>) -> Result<usize> {
        let entries = self.inbound.spin(inbox);
        self.serve_sockets_if_due(entries, false, inbox)
    }

    fn before_sleep(&mut self, wait: &mut WaitSet) {
        self.inbound.before_sleep(wait);
        self.outbound.before_sleep(wait);
        wait.readable(&self.sockets);
    }

    fn after_sleep(&mut self) {
        self.inbound.after_sleep();
        self.sockets.look_next_time();
    }

    fn forget(&mut self, peer: PeerId) {
        self.outbound.forget(peer, &self.sockets);
    }

    fn describe(&self) -> String {
        "anonymous shared memory".into()
    }

    /// The kernel reaches any memory, so there is nothing to prepare.
    fn register(&mut self, memory: Span, access: Access) -> Result<Registration> {
        if matches!(access, Access::ReadWrite) {
            single_copy::tell_valgrind_of_write(memory.address(), memory.len());
        }
        Ok(Registration::default())
    }

    fn put(&mut self, to: PeerId, transfer: &Transfer) -> Result<Started> {
        self.copy(to, Direction::Put, transfer)
    }

    fn get(&mut self, from: PeerId, transfer: &Transfer) -> Result<Started> {
        self.copy(from, Direction::Get, transfer)
    }
}

impl Sm {
    /// Ends a round of progress that has delivered so many entries.
    #[inline(always)]
    fn serve_sockets_if_due(
        &mut self,
        entries: usize,
        may_be_last: bool,
        inbox: &mut Inbox<'_>,
    ) -> Result<usize> {
        match self.sockets.are_due(may_be_last) {
            true => Ok(entries + self.serve_sockets(inbox)?),
            false => Ok(entries),
        }
    }

    /// Takes in new fifos, doorbells and news of peers that have gone.
    #[cold]
    fn serve_sockets(&mut self, inbox: &mut Inbox<'_>) -> Result<usize> {
        self.inbound.rest_idle_fifos();
        let mut events = self.outbound.retry_offers(&self.sockets, inbox);
        let corrupt = self
            .inbound
            .corrupt
            .take()
            .map(|peer| (peer, Error::failed("its fifo is corrupt")));
        let mut gone = Vec::from_iter(corrupt);
        self.sockets.look()?;
        while let Some(socket) = self.sockets.next_readable() {
            events += 1;
            match socket {
                Socket::Listener => self.inbound.accept(&self.sockets, &mut gone)?,
                Socket::Inbound(slot) => {
                    self.inbound
                        .read_link(slot as usize, &self.sockets, &mut gone)?
                }
                Socket::Outbound(peer) if self.outbound.read_link(peer)? => {}
                Socket::Outbound(peer) => {
                    // Its last messages may be in a fifo that has not been accepted yet.
                    self.inbound.accept(&self.sockets, &mut gone)?;
                    gone.push((peer, inbound::ended()));
                }
            }
        }
        self.pair_new_fifos()?;
        gone.sort_by_key(|(peer, _)| *peer);
        gone.dedup_by_key(|(peer, _)| *peer);
        events += gone.len();
        for (peer, cause) in gone {
            tracing::debug!("the fifos with peer {} are closed: {cause}", peer.0);
            self.inbound.forget(peer, &self.sockets, inbox);
            self.outbound.forget(peer, &self.sockets);
            inbox.lost(peer, cause);
        }
        // A fifo that is new or roused has entries, which the caller should get in this round.
        Ok(if events > 0 {
            events + self.inbound.poll(inbox)
        } else {
            0
        })
    }

    /// Pairs each new fifo with the one that goes the other way, in the memory of the lower name.
    /// No new fifo may be read before this.
    fn pair_new_fifos(&mut self) -> Result<()> {
        while let Some(peer) = self
            .inbound
            .opened
            .pop()
            .or_else(|| self.outbound.opened.pop())
        {
            if let Some((writer, own)) = self.outbound.end(peer)
                && let Some((reader, other, name)) = self.inbound.take_unpaired(peer)
                && name != self.name
            {
                let is_first = self.name < name;
                let pairing = memory::pairing(if is_first { own } else { &other }, is_first)?;
                writer.pair(pairing.clone());
                // SAFETY: that part of the memory is given to nothing but the pair's ends.
                unsafe { reader.pair(pairing) };
            }
        }
        Ok(())
    }

    fn copy(&self, peer: PeerId, direction: Direction, transfer: &Transfer) -> Result<Started> {
        let link = self
            .outbound
            .link(peer)
            .ok_or_else(|| Error::unreachable("it is not connected"))?;
        single_copy::copy(link, direction, transfer, self.is_open)
    }
}
