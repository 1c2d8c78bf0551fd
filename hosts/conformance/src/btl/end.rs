//! One process's open btl, and all that it has reported.

use std::collections::HashMap;

use mica_framework::btl::{Caps, Header, Module, Receiver, Sent};
use mica_framework::{Error, Job, PeerId, Result, WaitSet};
use mica_registry::Framework;

use crate::driver::Driver;
use crate::mtl::packing;
use crate::outcome::{Checked, Rule, Stop};
use crate::pattern;
use crate::rig::Rig;
use crate::watchdog::watched;

/// The suite sends no fragment larger than this, whatever a module claims.
pub(super) const LARGEST: usize = 16 << 20;

/// One of the calls that send a fragment.
#[derive(Clone, Copy)]
pub(super) enum Way {
    Plain,
    ZeroCopy,
    Packed,
}

pub(super) struct End<'a> {
    rig: &'a Rig,
    /// Once connected, the first is the one that sends.
    modules: Vec<Module>,
    peer_addresses: Vec<Vec<u8>>,
    pub news: News,
    /// Fragments take these in turn.
    pub ways: &'static [Way],
    /// The payloads of zero-copy sends, by number.
    lent: HashMap<usize, Vec<u8>>,
    rounds: u64,
}

#[derive(Default)]
pub(super) struct News {
    pub arrived: Vec<(Header, Vec<u8>)>,
    pub lost: Option<Error>,
    interruption: Option<Error>,
    pub transfers: HashMap<u64, Result<()>>,
    landings: HashMap<u64, Vec<u8>>,
    latest_sender: Option<PeerId>,
}

impl<'a> End<'a> {
    /// Opens the modules and swaps addresses.
    pub fn open(rig: &'a Rig) -> Checked<Self> {
        let mut modules = rig.open(|| rig.host().open_btls())?.modules;
        let name = &rig.manifest.name;
        modules.retain(|module| match rig.manifest.framework {
            Framework::LAYER => module.layers().any(|layer| layer == name),
            _ => module.name() == name,
        });
        let address = |module: &Module| watched("address", || module.address());
        Ok(Self {
            rig,
            peer_addresses: rig.exchange(modules.iter().map(address).collect())?,
            modules,
            news: News::default(),
            ways: &[Way::Plain],
            lent: HashMap::new(),
            rounds: 0,
        })
    }

    /// Opens and connects, and passes a fragment each way, so that the link is up.
    pub fn linked(rig: &'a Rig) -> Checked<Self> {
        let mut end = Self::open(rig)?;
        end.connect()?;
        end.send_all(&[8])?;
        end.expect(&[8])?;
        end.meet(())?;
        Ok(end)
    }

    pub fn connect(&mut self) -> Checked {
        let peer = self.rig.job.peer(self.rig.other()).map_err(Stop::trouble)?;
        let addresses: Vec<_> = self.peer_addresses.iter().map(Vec::as_slice).collect();
        let mut outcome = Ok(());
        for index in 0..self.modules.len() {
            outcome = watched("connect", || self.modules[index].connect(&peer, &addresses));
            if outcome.is_ok() {
                self.modules.swap(0, index);
                break;
            }
        }
        Rule::Opening.expect("connect", outcome)
    }

    pub fn module(&mut self) -> &mut Module {
        &mut self.modules[0]
    }

    pub fn caps(&self) -> Caps {
        *self.modules[0].caps()
    }

    /// Offers fragment number `index` once.
    pub fn offer(&mut self, index: usize, len: usize) -> bool {
        let (to, header) = (self.rig.other(), pattern::header(index));
        let (module, payload) = (&mut self.modules[0], pattern::bytes(index, len));
        let sent = match self.ways[index % self.ways.len()] {
            Way::Plain => None,
            Way::ZeroCopy => {
                let lent = self.lent.entry(index).or_insert_with(|| payload.clone());
                Some(watched("lend", || module.lend(to, header, lent)))
            }
            Way::Packed => watched("send_packed", || {
                packing(index, len, |payload| {
                    module.send_packed(to, header, payload)
                })
            }),
        };
        sent.unwrap_or_else(|| watched("send", || module.send(to, header, &payload))) == Sent::Yes
    }

    /// Sends fragments of these lengths, numbered from 0.
    pub fn send_all(&mut self, lengths: &[usize]) -> Checked {
        for (index, &len) in lengths.iter().enumerate() {
            let was_taken = self.until(|end| end.offer(index, len))?;
            self.has_peer()?;
            let evidence = format_args!("`send` keeps refusing number {index}, of {len} bytes");
            Rule::Room.demand(was_taken, evidence)?;
        }
        Ok(())
    }

    /// Waits for fragments of these lengths, numbered from 0, and checks them.
    pub fn expect(&mut self, lengths: &[usize]) -> Checked {
        for count in 1..=lengths.len() {
            if !self.until(|end| end.news.arrived.len() >= count || end.news.lost.is_some())? {
                break;
            }
        }
        self.has_peer()?;
        pattern::verify_stream(lengths, &std::mem::take(&mut self.news.arrived))?;
        let (named, real) = (self.news.latest_sender, self.rig.other());
        let evidence = format_args!("a fragment from {real:?} was delivered as from {named:?}");
        Rule::Integrity.demand(named.is_none_or(|named| named == real), evidence)
    }

    /// Whether the peer is reported lost. Some links notice that only when they have work.
    pub fn notices_loss(&mut self) -> Checked<bool> {
        self.until(|end| {
            if end.news.lost.is_none() {
                end.offer(0, 8);
            }
            end.news.lost.is_some()
        })
    }

    pub fn close(&mut self) {
        watched("drop", || self.modules.clear());
    }

    fn has_peer(&self) -> Checked {
        match self.news.lost.as_ref().or(self.news.interruption.as_ref()) {
            Some(cause) => {
                Err(Rule::Delivery.broken(format_args!("a sound link is reported broken: {cause}")))
            }
            None => Ok(()),
        }
    }
}

impl Drop for End<'_> {
    /// The process is about to end. Closing now would make the other process see a lost peer
    /// before it learns that this one has stopped.
    fn drop(&mut self) {
        std::mem::forget(std::mem::take(&mut self.modules));
    }
}

impl Driver for End<'_> {
    fn rig(&self) -> &Rig {
        self.rig
    }

    fn progress(&mut self) -> Checked<usize> {
        let before = self.news.arrived.len();
        let mut events = 0;
        for module in &mut self.modules {
            events += match self.rounds % 2 {
                0 => Rule::Delivery.call("progress", || module.progress(&mut self.news))?,
                _ => Rule::Delivery.call("spin", || module.spin(&mut self.news))?,
            };
        }
        self.rounds += 1;
        if self.news.interruption.is_some() && self.news.lost.is_none() {
            let evidence = "it reported `interrupted`, so set `Caps::interruptible`";
            Rule::Claims.demand(self.caps().interruptible, evidence)?;
        }
        let is_told = events > 0 || self.news.arrived.len() == before;
        Rule::WakeUp.demand(is_told, "`progress` delivered a fragment and returned 0")?;
        Ok(events)
    }

    fn before_sleep(&mut self, wait: &mut WaitSet) {
        for module in &mut self.modules {
            watched("before_sleep", || module.before_sleep(wait));
        }
    }

    fn after_sleep(&mut self) {
        for module in &mut self.modules {
            watched("after_sleep", || module.after_sleep());
        }
    }
}

impl Receiver for News {
    fn deliver(&mut self, from: PeerId, header: Header, payload: &[u8]) {
        self.latest_sender = Some(from);
        self.arrived.push((header, payload.to_vec()));
    }

    fn lost(&mut self, _: PeerId, cause: Error) {
        self.lost = Some(cause);
    }

    fn interrupted(&mut self, _: PeerId, cause: Error) {
        self.interruption = Some(cause);
    }

    /// Every other fragment has a landing, so that both ways are tried.
    fn landing(
        &mut self,
        _: PeerId,
        header: Header,
        len: usize,
    ) -> Option<&mut mica_framework::UninitSlice> {
        let has_one = header.0 % 2 == 1;
        has_one.then(|| {
            let landing = self
                .landings
                .entry(header.0)
                .or_insert_with(|| vec![0; len]);
            landing.as_mut_slice().into()
        })
    }

    fn landed(&mut self, from: PeerId, header: Header, _: usize) {
        let payload = self.landings.remove(&header.0).unwrap_or_default();
        self.deliver(from, header, &payload);
    }

    fn transferred(&mut self, token: u64, outcome: Result<()>) {
        self.transfers.insert(token, outcome);
    }
}
