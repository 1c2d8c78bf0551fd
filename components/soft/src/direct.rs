//! Puts and gets, for large messages and for windows. Where one fails, fragments take over.

use std::collections::VecDeque;
use std::ops::Range;

use mica_framework::Span;
use mica_framework::btl::{Access, Module, Registration, Started, Transfer};
use mica_framework::mtl::prelude::*;
use slab::Slab;

use crate::rendezvous::{ReceiveId, SendId};
use crate::state::State;
use crate::wire::{Kind, Remote, Words};

/// Memory that one module has registered.
#[derive(Clone, Copy)]
pub struct Registered {
    pub module: usize,
    pub span: Span,
    pub registration: Registration,
}

impl Registered {
    pub fn new(modules: &mut [Module], module: usize, span: Span, access: Access) -> Option<Self> {
        // SAFETY: the span is that of an operation or a window, whose end releases the registration.
        let registered = unsafe { modules[module].register(span, access) };
        let registration = registered
            .inspect_err(|cause| tracing::debug!("not registered: {cause}"))
            .ok()?;
        Some(Self {
            module,
            span,
            registration,
        })
    }

    pub fn remote(self) -> Remote {
        Remote {
            address: self.span.address() as u64,
            key: self.registration.key,
        }
    }
}

/// What a transfer is part of.
pub enum Purpose {
    /// A range of a message, for the receive with this id in the peer.
    Put(SendId, u64, Range<usize>),
    Get(ReceiveId, Range<usize>),
    WindowPut(Outgoing, Registered),
    WindowGet(Incoming, Registered),
}

struct Job {
    peer: PeerId,
    module: usize,
    transfer: Transfer,
    purpose: Purpose,
}

#[derive(Default)]
pub struct Transfers {
    /// By token.
    jobs: Slab<Job>,
    unstarted: VecDeque<usize>,
    /// To deregister once no btl is calling.
    released: Vec<Registered>,
}

impl Transfers {
    #[inline]
    pub fn has_work(&self) -> bool {
        !self.unstarted.is_empty() || !self.released.is_empty()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    /// Moves `range`, which is the same part of the local and of the remote memory.
    pub fn queue(
        &mut self,
        peer: PeerId,
        local: Registered,
        remote: Remote,
        range: Range<usize>,
        purpose: Purpose,
    ) {
        let transfer = Transfer {
            local: local.span.part(range.start, range.len()),
            handle: local.registration.handle,
            remote_address: remote.address.wrapping_add(range.start as u64),
            remote_key: remote.key,
            token: self.jobs.vacant_key() as u64,
        };
        self.unstarted.push_back(self.jobs.insert(Job {
            peer,
            module: local.module,
            transfer,
            purpose,
        }));
    }

    pub fn release(&mut self, registered: Option<Registered>) {
        self.released.extend(registered);
    }
}

impl State {
    /// Starts the oldest transfer if there is room, and returns how many that was. One at a time,
    /// as each may take long and end in a frame that the peer is waiting for.
    pub fn start_transfers(&mut self, modules: &mut [Module]) -> usize {
        for Registered {
            module,
            registration,
            ..
        } in self.transfers.released.drain(..)
        {
            modules[module].deregister(registration.handle);
        }
        let Some(&token) = self.transfers.unstarted.front() else {
            return 0;
        };
        let Job {
            peer,
            module,
            ref transfer,
            ref purpose,
        } = self.transfers.jobs[token];
        let ended = || Error::failed("the message was given up");
        // The memory of a rendezvous that has ended is no longer this mtl's to touch.
        let started = match *purpose {
            Purpose::Put(send, ..) if !self.rendezvous.sends.contains_key(send) => Err(ended()),
            Purpose::Get(receive, _) if !self.rendezvous.receives.contains_key(receive) => {
                Err(ended())
            }
            _ if let Some(cause) = self.peers.get(peer).and_then(|it| it.failure.clone()) => {
                Err(cause)
            }
            // SAFETY: the operation is still this mtl's, and the peer has named the remote memory.
            Purpose::Put(..) | Purpose::WindowPut(..) => unsafe {
                modules[module].put(peer, transfer)
            },
            // SAFETY: as for a put.
            Purpose::Get(..) | Purpose::WindowGet(..) => unsafe {
                modules[module].get(peer, transfer)
            },
        };
        if !matches!(started, Ok(Started::Full)) {
            self.transfers.unstarted.pop_front();
        }
        match started {
            Ok(Started::Full) => return 0,
            Ok(Started::Pending) => {}
            outcome => self.on_transferred(token as u64, outcome.map(drop)),
        }
        1
    }

    pub fn on_transferred(&mut self, token: u64, outcome: Result<()>) {
        let Some(Job { peer, purpose, .. }) = self.transfers.jobs.try_remove(token as usize) else {
            return;
        };
        if let Err(cause) = &outcome {
            tracing::info!("fragments replace put and get for peer {}: {cause}", peer.0);
            self.peer(peer).direct_from = None;
        }
        let unsupported = |cause| Error::new(ErrorKind::Unsupported, cause);
        match (purpose, outcome) {
            (Purpose::Put(_, receive, range), Ok(())) => {
                self.queue_control(
                    peer,
                    Kind::Placed,
                    receive,
                    Words::new([range.len() as u64]),
                );
            }
            (Purpose::Put(send, receive, range), Err(_)) => self.stream(peer, send, receive, range),
            (Purpose::Get(receive, range), Ok(())) => self.on_arrived(receive, range.len()),
            (Purpose::Get(receive, range), Err(_)) => {
                self.ask_for(receive, range, Remote::default())
            }
            (Purpose::WindowPut(send, local), outcome) => {
                self.transfers.release(Some(local));
                match outcome {
                    Ok(()) => send.complete(),
                    Err(cause) => send.fail(unsupported(cause)),
                }
            }
            (Purpose::WindowGet(receive, local), outcome) => {
                self.transfers.release(Some(local));
                let (tag, len) = (receive.envelope().tag, receive.size());
                match outcome {
                    Ok(()) => receive.complete(peer, tag, len),
                    Err(cause) => receive.fail(unsupported(cause)),
                }
            }
        }
    }
}
