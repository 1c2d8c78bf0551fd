//! This rank's part of the aperture.
//!
//! The aperture outlives jobs, so nothing in it is believed at first. Before the job exchanges
//! addresses, each rank clears the slots that it writes and puts its epoch in them. A slot is read
//! as a fifo only once it holds a proof over the reader's epoch, which its writer can make only
//! after that exchange.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use mica_framework::btl::prelude::*;
use mica_framework::fifo::{CREDITS_SIZE, WriterModule};
use mica_framework::kit::{Detector, Observation, Suspicion, Ticker};
use mica_framework::{ReadRegion, SharedMemory, WriteRegion};

use crate::layout::{Layout, Memory};
use crate::lock;
use crate::news::News;
use crate::params::Config;
use crate::wire::{self, Address};

pub struct Aperture {
    outbound: SharedMemory,
    inbound: SharedMemory,
    pub layout: Layout,
    /// This rank's row.
    me: usize,
    pub epoch: u64,
    /// By their local rank.
    others: Vec<Other>,
    pulse: u64,
    seconds: Ticker,
    detector: Detector,
    /// Of the other host as a whole.
    suspicion: Suspicion,
    peer_timeout: u32,
    pub description: String,
    host: Host,
    _locked: File,
}

/// A rank across the aperture.
struct Other {
    hello_out: WriteRegion,
    hello_in: ReadRegion,
    /// Known once either side has connected, and until the peer is lost.
    peer: Option<PeerId>,
    has_connected: bool,
    /// The last words that failed as a proof, so that noise is checked only once.
    refused: [u64; 3],
    pulse: u64,
}

impl Aperture {
    /// `None` for a rank that has no row, on a host with more ranks than the average.
    pub fn open(config: &Config, host: &Host) -> Result<Option<Self>> {
        let (file, outbound) = map("btl_pcie_window", &config.window)?;
        let (inbound, memory, description) = if config.inbound.is_empty() {
            let memory = Memory::Common(outbound.size());
            (
                outbound.clone(),
                memory,
                format!("the window {}", config.window),
            )
        } else {
            let (inbound_file, inbound) = map("btl_pcie_inbound", &config.inbound)?;
            if identity(&file)? == identity(&inbound_file)? {
                return Err(Error::invalid(
                    "btl_pcie_inbound names the same file as btl_pcie_window; \
                     leave it empty where both hosts map the same memory",
                ));
            }
            let memory = Memory::Separate(outbound.size().min(inbound.size()));
            (
                inbound,
                memory,
                format!(
                    "the window {} and {} inbound",
                    config.window, config.inbound
                ),
            )
        };
        let named = |cause: Error| cause.within(&config.window);
        let layout = Layout::new(host.job(), memory, config.ring_size.0).map_err(named)?;
        let me = host.job().local_rank as usize;
        lock::claim(&file, me, host.job().local_size as usize).map_err(named)?;
        if me >= layout.near {
            return Ok(None);
        }

        let epoch = u64::from_le_bytes(mica_framework::random()?) | 1;
        outbound
            .write_region(layout.row(me).start, layout.row(me).len())?
            .clear();
        let other = |index| {
            let mut hello_out =
                outbound.write_region(layout.outbound(me, index), wire::HELLO_SIZE)?;
            hello_out.store(wire::EPOCH, epoch);
            Ok(Other {
                hello_out,
                hello_in: inbound.read_region(layout.inbound(me, index), wire::HELLO_SIZE)?,
                peer: None,
                has_connected: false,
                refused: [0; 3],
                pulse: 0,
            })
        };
        let detector = Detector::after(config.peer_timeout, "btl_pcie_peer_timeout");
        tracing::debug!(row = me, layout.ring_size, "mapped {description}");
        Ok(Some(Self {
            others: (0..layout.far).map(other).collect::<Result<_>>()?,
            outbound,
            inbound,
            layout,
            me,
            epoch,
            pulse: 0,
            seconds: Ticker::new(detector.interval()),
            detector,
            suspicion: Suspicion::default(),
            peer_timeout: config.peer_timeout,
            description,
            host: host.clone(),
            _locked: file,
        }))
    }

    /// Connects to a rank on another host, if the aperture leads there, and returns the fifo to it.
    pub fn connect(&mut self, peer: &Peer, address: &Address) -> Result<WriterModule> {
        let (index, ring_size) = (address.local_rank as usize, self.layout.ring_size);
        if address.epoch == 0 {
            return Err(Error::unreachable("it has no part of a window"));
        }
        if address.ring_size as usize != ring_size {
            return Err(Error::unreachable(
                "its window or its btl_pcie_ring_size has another size",
            ));
        }
        let other = self.others.get_mut(index);
        let Some(other) = other.filter(|other| other.hello_in.load(wire::EPOCH) == address.epoch)
        else {
            return Err(Error::unreachable(format_args!(
                "what it wrote to its window is not in {}, so that does not lead to its host",
                self.description
            )));
        };
        let entries = self.layout.outbound(self.me, index) + wire::ENTRIES;
        let credits = self.layout.inbound(self.me, index) + wire::CREDITS;
        let writer = self.host.open_fifo_writer(
            self.outbound.write_region(entries, ring_size)?,
            self.inbound.read_region(credits, CREDITS_SIZE)?,
        )?;
        let proof = u128::from_le_bytes(self.host.proof(wire::PURPOSE, peer.name, address.epoch));
        other.hello_out.store(wire::NAME, self.host.job().name);
        other.hello_out.store(wire::PROOF, proof as u64);
        other.hello_out.store(wire::PROOF + 8, (proof >> 64) as u64);
        other.peer = Some(peer.id);
        Ok(writer)
    }

    /// Looks for ranks that have connected or ended, and shows that this one lives.
    pub fn look(&mut self, news: &mut Vec<News>) -> Result<()> {
        let silence = self
            .seconds
            .is_due()
            .then(|| self.exchange_pulses())
            .flatten();
        for (index, other) in self.others.iter_mut().enumerate() {
            // The end is read first, so that a rank which connects and ends at once is not missed.
            let end = other.end(silence.as_ref());
            if let Some(peer) = other.new_hello(&self.host, self.epoch) {
                let entries = self.layout.inbound(self.me, index) + wire::ENTRIES;
                let credits = self.layout.outbound(self.me, index) + wire::CREDITS;
                let entries = self.inbound.read_region(entries, self.layout.ring_size)?;
                let credits = self.outbound.write_region(credits, CREDITS_SIZE)?;
                // SAFETY: the layout gives each pair of ranks a ring of its own.
                let reader = unsafe { self.host.open_fifo_reader(entries, credits) }?;
                news.push(News::Sender(peer, reader));
            }
            if let Some(cause) = end {
                other.has_connected = true;
                news.extend(other.peer.take().map(|peer| News::Ended(peer, cause)));
            }
        }
        Ok(())
    }

    /// Writes this rank's pulse and reads the others'. Gives the cause if their host is lost.
    ///
    /// While any rank of the other host lives, a silent one there is only stopped. If it has died,
    /// the launcher there ends the job.
    fn exchange_pulses(&mut self) -> Option<Error> {
        self.pulse += 1;
        let mut is_alive = false;
        for other in &mut self.others {
            other.hello_out.store(wire::PULSE, self.pulse);
            let pulse = other.hello_in.load(wire::PULSE);
            is_alive |= std::mem::replace(&mut other.pulse, pulse) != pulse;
        }
        let has_peers = self.others.iter().any(|other| other.peer.is_some());
        let missed = format_args!(
            "no sign of life through the window for {} s",
            self.peer_timeout
        );
        let observation = match has_peers && !is_alive {
            true => Observation::Unanswered(&missed),
            false => Observation::Answered,
        };
        self.detector
            .observe(&mut self.suspicion, observation, Instant::now())
    }
}

impl Other {
    fn new_hello(&mut self, host: &Host, epoch: u64) -> Option<PeerId> {
        if self.has_connected {
            return None;
        }
        let words =
            [wire::NAME, wire::PROOF, wire::PROOF + 8].map(|offset| self.hello_in.load(offset));
        if std::mem::replace(&mut self.refused, words) == words {
            return None;
        }
        let [name, low, high] = words;
        let proof = (u128::from(high) << 64 | u128::from(low)).to_le_bytes();
        let peer = host
            .verify(wire::PURPOSE, name, epoch, proof)
            .then(|| host.identify(name))??;
        (self.peer, self.has_connected) = (Some(peer), true);
        Some(peer)
    }

    /// Why the peer is lost, if it is.
    fn end(&self, silence: Option<&Error>) -> Option<Error> {
        self.peer?;
        let pulse = self.hello_in.load(wire::PULSE);
        if pulse == wire::CLOSED {
            return Some(Error::peer_lost("it has closed its side of the window"));
        }
        silence.cloned()
    }
}

impl Drop for Aperture {
    fn drop(&mut self) {
        for other in &mut self.others {
            other.hello_out.store(wire::PULSE, wire::CLOSED);
        }
    }
}

fn map(parameter: &str, path: &str) -> Result<(File, SharedMemory)> {
    let open = || {
        if path.ends_with("_wc") {
            return Err(Error::failed(
                "a write-combining mapping reorders writes; use the file without _wc",
            ));
        }
        let file = File::options().read(true).write(true).open(path)?;
        let size = file.metadata()?.len() as usize;
        if size == 0 {
            return Err(Error::failed("the file is empty, so it maps no memory"));
        }
        let memory = SharedMemory::map(&file, 0, size)?;
        Ok((file, memory))
    };
    open().map_err(|cause| Error::invalid(format_args!("{parameter} = {path}: {cause}")))
}

fn identity(file: &File) -> Result<(u64, u64)> {
    let metadata = file.metadata()?;
    Ok((metadata.dev(), metadata.ino()))
}
