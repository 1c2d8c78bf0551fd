//! Sends into fifos and polls fifos, wherever they lie.

use std::collections::HashSet;
use std::time::Duration;

use mica_framework::btl::prelude::*;
use mica_framework::fifo::{Pushed, ReaderModule, WriterModule};
use mica_framework::kit::{PathCounts, Ticker};
use zerocopy::{FromBytes, IntoBytes};

use crate::aperture::Aperture;
use crate::local::{self, Local};
use crate::news::News;
use crate::params::Config;
use crate::wire::Address;

/// How often a rank that never sleeps looks for [`News`].
const LOOK_PERIOD: Duration = Duration::from_millis(1);

/// The ways that are counted, as indices of [`WAY_NAMES`].
#[derive(Clone, Copy)]
enum Way {
    Aperture,
    HostMemory,
}

const WAY_NAMES: [&str; 2] = ["window", "host_memory"];

pub struct Pcie {
    writers: PeerMap<(WriterModule, Way)>,
    readers: Vec<(PeerId, ReaderModule)>,
    lost: HashSet<PeerId>,
    aperture: Option<Aperture>,
    local: Local,
    ring_size: usize,
    caps: Caps,
    looks: Ticker,
    has_slept: bool,
    counts: PathCounts<2>,
    host: Host,
}

impl Btl for Pcie {
    type Params = Config;

    fn open(config: &Config, host: &Host) -> Result<Vec<Self>> {
        if config.window.is_empty() && !config.inbound.is_empty() {
            return Err(Error::invalid(
                "btl_pcie_inbound is set, and btl_pcie_window is not",
            ));
        }
        let aperture = match host.job().hosts > 1 && !config.window.is_empty() {
            true => Aperture::open(config, host)?,
            false => None,
        };
        let ring_size = aperture
            .as_ref()
            .map_or(1 << config.ring_size.0.ilog2(), |aperture| {
                aperture.layout.ring_size
            });
        // Only a fifo can tell how much fits it.
        let max_payload = local::new_fifo(host, ring_size)?.0.max_payload();
        let caps = Caps {
            eager_limit: config.eager_limit.0,
            latency: 2,
            bandwidth: 32_000,
            background: aperture.is_some(),
            ..Caps::send_up_to(max_payload.min(config.max_send_size.0))
        };
        Ok(vec![Self {
            writers: PeerMap::default(),
            readers: Vec::new(),
            lost: HashSet::new(),
            aperture,
            local: Local::open(host)?,
            ring_size,
            caps,
            looks: Ticker::new(LOOK_PERIOD),
            has_slept: true,
            counts: PathCounts::new("pcie", WAY_NAMES),
            host: host.clone(),
        }])
    }

    fn caps(&self) -> Caps {
        self.caps
    }

    fn address(&self) -> Vec<u8> {
        let address = Address {
            listener: self.local.address(),
            epoch: self.aperture.as_ref().map_or(0, |aperture| aperture.epoch),
            local_rank: self.host.job().local_rank,
            ring_size: self.ring_size as u32,
        };
        address.as_bytes().to_vec()
    }

    fn connect(&mut self, peer: &Peer, addresses: &[&[u8]]) -> Result<()> {
        let _span = tracing::debug_span!("connect", peer = peer.id.0).entered();
        let address = addresses
            .first()
            .and_then(|bytes| Address::read_from_bytes(bytes).ok());
        let address = address.ok_or_else(|| Error::unreachable("it has no pcie module"))?;
        if self.lost.contains(&peer.id) {
            return Err(Error::peer_lost("it has ended"));
        }
        let writer = match &mut self.aperture {
            _ if peer.is_local => (
                self.local
                    .connect(peer, &address.listener, self.ring_size)?,
                Way::HostMemory,
            ),
            Some(aperture) => (aperture.connect(peer, &address)?, Way::Aperture),
            None => {
                return Err(Error::unreachable(
                    "it is on another host, and this rank has no part of a window (btl_pcie_window)",
                ));
            }
        };
        tracing::debug!("{peer} is reached by {}", WAY_NAMES[writer.1 as usize]);
        self.writers.insert(peer.id, writer);
        Ok(())
    }

    fn send(&mut self, to: PeerId, header: Header, payload: &[u8]) -> Sent {
        let Some((writer, way)) = self.writers.get_mut(to) else {
            return Sent::Full;
        };
        match writer.push(header, payload) {
            Pushed::Yes | Pushed::WakePeer => {
                self.counts.count(*way as usize, payload.len());
                Sent::Yes
            }
            Pushed::Full | Pushed::Closed => Sent::Full,
        }
    }

    fn progress(&mut self, inbox: &mut Inbox<'_>) -> Result<usize> {
        let (mut events, mut news) = (0, Vec::new());
        for (peer, reader) in &mut self.readers {
            let drained = reader.drain(*peer, inbox);
            events += drained.entries as usize;
            if drained.corrupt {
                let cause = Error::failed("its fifo holds bytes that it did not write");
                news.push(News::Ended(*peer, cause));
            }
        }
        if std::mem::take(&mut self.has_slept) || self.looks.is_due() {
            self.local.look(&mut news)?;
            if let Some(aperture) = &mut self.aperture {
                aperture.look(&mut news)?;
            }
        }
        if !news.is_empty() {
            events += news.len();
            self.act_on(news, inbox);
        }
        Ok(events)
    }

    fn before_sleep(&mut self, wait: &mut WaitSet) {
        self.local.before_sleep(wait);
        wait.poll();
    }

    fn after_sleep(&mut self) {
        self.has_slept = true;
    }

    fn forget(&mut self, peer: PeerId) {
        self.lost.remove(&peer);
        self.writers.remove(peer);
        self.readers.retain(|(from, _)| *from != peer);
        self.local.forget(peer);
    }

    fn describe(&self) -> String {
        match &self.aperture {
            Some(aperture) => format!("{}, and host memory within this host", aperture.description),
            None => "host memory, as no window is in use".to_owned(),
        }
    }

    fn counters(&self) -> Vec<Counter> {
        self.counts.counters()
    }
}

impl Pcie {
    #[cold]
    fn act_on(&mut self, mut news: Vec<News>, inbox: &mut Inbox<'_>) {
        // What a peer has sent comes before its end.
        news.sort_by_key(|item| matches!(item, News::Ended(..)));
        for item in news {
            match item {
                News::Sender(peer, _) | News::Ended(peer, _) if self.lost.contains(&peer) => {}
                News::Sender(peer, reader) => {
                    tracing::debug!(peer = peer.0, "accepted a fifo");
                    self.readers.push((peer, reader));
                }
                News::Ended(peer, cause) => {
                    for (_, mut reader) in self.readers.extract_if(.., |(from, _)| *from == peer) {
                        while reader.drain(peer, inbox).entries > 0 {}
                    }
                    self.writers.remove(peer);
                    self.lost.insert(peer);
                    tracing::info!(peer = peer.0, "giving up: {cause}");
                    inbox.lost(peer, cause);
                }
            }
        }
    }
}
