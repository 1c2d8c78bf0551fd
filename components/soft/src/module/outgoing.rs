//! What goes to the btls: connections, queued frames, and puts and gets.

use mica_framework::btl::{Module, Started};
use mica_framework::mtl::prelude::*;

use super::Parts;
use crate::transfers::Purpose;
use crate::wire::{Kind, Remote, Words};

impl Parts {
    pub(super) fn queue_send(&mut self, modules: &mut [Module], send: Outgoing) {
        let to = send.envelope().peer;
        match self.connect(modules, to) {
            // The address of a peer that has been heard from is on its way, through the host.
            Err(cause)
                if cause.kind() != ErrorKind::PeerUnknown || self.peers.get(to).is_none() =>
            {
                send.fail(cause)
            }
            _ => self.eager_out.push(&mut self.peers, send),
        }
    }

    /// Finds the routes to a peer on first use. An error means that nothing can be sent to it.
    #[inline]
    pub(super) fn connect(&mut self, modules: &mut [Module], to: PeerId) -> Result<()> {
        self.peers.refusal(to).map_or(Ok(()), Err)?;
        self.find_routes(modules, to)
    }

    #[inline]
    pub(super) fn find_routes(&mut self, modules: &mut [Module], to: PeerId) -> Result<()> {
        match self.peers.get(to).is_some_and(|it| it.channel.is_open()) {
            true => Ok(()),
            false => self.open_channel(modules, to),
        }
    }

    #[cold]
    fn open_channel(&mut self, modules: &mut [Module], to: PeerId) -> Result<()> {
        let known = self.host.peer(to)?;
        match self.peers.open(modules, &known) {
            Ok(peer) => {
                for route in peer.channel.routes() {
                    if !self.polled.contains(&route.module) {
                        self.polled.push(route.module);
                    }
                }
                Ok(())
            }
            Err(cause) => {
                self.fail_peer(to, &cause);
                Err(cause)
            }
        }
    }

    /// Whether something waits for the btl modules.
    #[inline]
    pub(super) fn has_work(&self) -> bool {
        !self.peers.backlog().is_empty()
            || self.rendezvous_in.has_matches()
            || self.transfers.has_work()
    }

    /// Sends what the btls have room for, and returns how many steps that was.
    #[inline(never)]
    pub(super) fn work_off(&mut self, modules: &mut [Module]) -> usize {
        let mut steps = self.answer_matches(modules);
        steps += self.send_backlog(modules);
        // After the backlog, so that a sender starts on its half while this side copies the other.
        while self.transfers.has_work() {
            let is_started = self.start_transfer(modules);
            steps += usize::from(is_started) + self.send_backlog(modules);
            if !is_started {
                break;
            }
        }
        steps
    }

    /// Answers each RTS that has matched, and returns how many.
    fn answer_matches(&mut self, modules: &mut [Module]) -> usize {
        let mut count = 0;
        while let Some((receive, from)) = self.rendezvous_in.next_match() {
            let connected = self.connect(modules, from);
            let (peers, transfers) = (&mut self.peers, &mut self.transfers);
            match connected {
                Err(cause) if cause.kind() != ErrorKind::PeerUnknown => {
                    self.rendezvous_in.fail(transfers, receive, cause)
                }
                _ => self
                    .rendezvous_in
                    .answer(peers, transfers, modules, receive),
            }
            count += 1;
        }
        count
    }

    fn send_backlog(&mut self, modules: &mut [Module]) -> usize {
        let (mut steps, mut place) = (0, 0);
        while let Some(&to) = self.peers.backlog().get(place) {
            match self.send_to(modules, to, &mut steps) {
                true => self.peers.delist(place),
                false => place += 1,
            }
        }
        steps
    }

    /// Says whether the peer can leave the backlog.
    fn send_to(&mut self, modules: &mut [Module], to: PeerId, steps: &mut usize) -> bool {
        let peer = self.peers.entry(to);
        if !peer.channel.is_open() && peer.failure().is_none() {
            match self.open_channel(modules, to) {
                Ok(()) => *steps += 1,
                // If it is added later, that puts it back.
                Err(cause) if cause.kind() == ErrorKind::PeerUnknown => return true,
                Err(cause) => self.fail_peer(to, &cause),
            }
        }
        let (peer, wire) = self.peers.with_wire(to, modules);
        if peer.failure().is_some() {
            *steps += 1;
            return true;
        }
        if !peer.send_controls(wire, steps) {
            return false;
        }
        while self.eager_out.has_sends(to)
            && (to == self.peers.me() && self.loop_back_first()
                || (self.eager_out).send_first(
                    &mut self.peers,
                    &mut self.rendezvous_out,
                    modules,
                    to,
                ))
        {
            *steps += 1;
        }
        let (peers, transfers) = (&mut self.peers, &mut self.transfers);
        while self.rendezvous_out.has_streams(to)
            && (self.rendezvous_out).stream_fragment(peers, transfers, modules, to)
        {
            *steps += 1;
        }
        // Sending may have queued a request for a loan, or an RTS.
        let (peer, wire) = peers.with_wire(to, modules);
        if peer.has_controls() && !peer.send_controls(wire, steps) || self.eager_out.has_sends(to) {
            return false;
        }
        peers.allow_express(to);
        !self.rendezvous_out.has_streams(to)
    }

    /// Starts the oldest transfer if there is room. One at a time, as each may take long and end in
    /// a frame that the peer is waiting for.
    fn start_transfer(&mut self, modules: &mut [Module]) -> bool {
        self.transfers.deregister_released(modules);
        let check = |peer, purpose: &Purpose| {
            let has_ended = match *purpose {
                Purpose::Put { send, .. } => !self.rendezvous_out.has(send),
                Purpose::Get { receive, .. } => !self.rendezvous_in.has(receive),
                _ => false,
            };
            match self.peers.get(peer).and_then(|it| it.failure()) {
                _ if has_ended => Err(Error::failed("the message was given up")),
                Some(cause) => Err(cause.clone()),
                None => Ok(()),
            }
        };
        // SAFETY: a one-sided transfer owns its operation, and `check` refuses an ended rendezvous.
        match unsafe { self.transfers.start_oldest(modules, check) } {
            None | Some((_, Ok(Started::Full))) => return false,
            Some((_, Ok(Started::Pending))) => {}
            Some((token, outcome)) => self.on_transferred(token, outcome.map(drop)),
        }
        true
    }

    /// A put or get has ended. Where it has failed, fragments take over.
    pub(super) fn on_transferred(&mut self, token: u64, outcome: Result<()>) {
        let Some((peer, purpose)) = self.transfers.finish(token) else {
            return;
        };
        let (peers, transfers) = (&mut self.peers, &mut self.transfers);
        if let Err(cause) = &outcome {
            tracing::info!("fragments replace put and get for peer {}: {cause}", peer.0);
            peers.entry(peer).give_up_direct();
        }
        let outcome = outcome.map_err(|cause| Error::new(ErrorKind::Unsupported, cause));
        match (purpose, outcome) {
            (Purpose::Put { receive, range, .. }, Ok(())) => {
                let len = Words::new([range.len() as u64]);
                peers.queue_control(peer, Kind::Placed, receive, len);
            }
            (
                Purpose::Put {
                    send,
                    receive,
                    range,
                },
                Err(_),
            ) => (self.rendezvous_out).stream(peers, peer, send, receive, range),
            (Purpose::Get { receive, range }, Ok(())) => {
                (self.rendezvous_in).on_arrived(peers, transfers, receive, range.len())
            }
            (Purpose::Get { receive, range }, Err(_)) => {
                (self.rendezvous_in).send_cts(peers, receive, range, Remote::default())
            }
            (Purpose::RmaPut(send, local), outcome) => {
                transfers.release(Some(local));
                match outcome {
                    Ok(()) => send.complete(),
                    Err(cause) => send.fail(cause),
                }
            }
            (Purpose::RmaGet(receive, local), outcome) => {
                transfers.release(Some(local));
                let (tag, len) = (receive.envelope().tag, receive.size());
                match outcome {
                    Ok(()) => receive.complete(peer, tag, len),
                    Err(cause) => receive.fail(cause),
                }
            }
        }
    }
}
