//! One message, put or get that the engine is working on for an origin.

use std::cell::UnsafeCell;
use std::sync::Arc;

use mica_engine::{Engine, Envelope, ErrorKind, SendMode};

use crate::error::error;
use crate::raw::{Buffer, Slot};
use crate::{Rank, Result};

/// A contiguous put or get, in the terms of the mtl's own.
#[derive(Clone, Copy)]
pub(super) struct Rdma {
    pub puts: bool,
    pub bytes: Buffer<'static>,
    /// From the start of the target's memory.
    pub offset: isize,
}

/// What a flight is to do.
pub(super) enum Errand<'a> {
    /// Send these bytes of the flight's own.
    SendOwned(Vec<u8>),
    Send(Buffer<'a>),
    /// Receive this many bytes; a refusal has none.
    Receive(Buffer<'a>, usize),
    /// Receive the byte that says whether an access was refused.
    Confirmation,
    /// With the key to the target's memory.
    Rdma(Rdma, &'a [u8]),
}

enum Expects {
    Nothing,
    Data(usize),
    Confirmation,
    Rdma(Rdma),
}

pub(super) struct Flight {
    slot: Slot,
    bytes: UnsafeCell<Vec<u8>>,
    expects: Expects,
}

// SAFETY: the engine has the bytes until the operation is done; after that they are only read.
unsafe impl Sync for Flight {}

impl Flight {
    /// # Safety
    /// The errand's buffer stays valid, and the flight alive, until it is done.
    pub unsafe fn start(engine: &Engine, envelope: Envelope, mut errand: Errand) -> Arc<Self> {
        let (mut bytes, expects) = match &mut errand {
            Errand::SendOwned(bytes) => (std::mem::take(bytes), Expects::Nothing),
            Errand::Send(_) => (Vec::new(), Expects::Nothing),
            Errand::Receive(_, size) => (Vec::new(), Expects::Data(*size)),
            Errand::Confirmation => (vec![0], Expects::Confirmation),
            Errand::Rdma(rdma, _) => (Vec::new(), Expects::Rdma(*rdma)),
        };
        let buffer = match errand {
            Errand::SendOwned(_) | Errand::Confirmation => {
                Buffer::bytes(bytes.as_mut_ptr(), bytes.len())
            }
            Errand::Send(buffer) | Errand::Receive(buffer, _) => buffer,
            Errand::Rdma(rdma, _) => rdma.bytes,
        };
        let flight = Arc::new(Self {
            slot: Slot::new(),
            bytes: bytes.into(),
            expects,
        });
        // SAFETY: the slot is new; the rest is passed on from the caller.
        unsafe {
            let (operation, buffer) = (&flight.slot.operation, flight.slot.lend(buffer));
            match errand {
                Errand::SendOwned(_) | Errand::Send(_) => {
                    engine.start_send(operation, envelope, buffer, SendMode::Standard)
                }
                Errand::Receive(..) | Errand::Confirmation => {
                    engine.start_receive(operation, envelope, buffer)
                }
                Errand::Rdma(
                    Rdma {
                        puts: true, offset, ..
                    },
                    key,
                ) => engine.start_put(operation, envelope, buffer, key, offset as u64),
                Errand::Rdma(Rdma { offset, .. }, key) => {
                    engine.start_get(operation, envelope, buffer, key, offset as u64)
                }
            }
        }
        flight
    }

    pub fn operation(&self) -> &mica_engine::Operation {
        &self.slot.operation
    }

    pub fn is_done(&self) -> bool {
        self.slot.operation.is_done()
    }

    /// The put or get of a flight that is done, if the mtl has given it back undone.
    pub fn returned(&self) -> Option<Rdma> {
        let Expects::Rdma(rdma) = self.expects else {
            return None;
        };
        let error = self.slot.operation.outcome().err()?;
        (error.kind() == ErrorKind::Unsupported).then_some(rdma)
    }

    /// How a flight that is done ended.
    pub fn outcome(&self, target: Rank) -> Result<()> {
        let length = self.slot.operation.outcome()?.len;
        let refused = match self.expects {
            Expects::Nothing | Expects::Rdma(_) => false,
            Expects::Data(expected) => length != expected,
            // SAFETY: the operation is done.
            Expects::Confirmation => unsafe { (&*self.bytes.get())[0] != 0 },
        };
        match refused {
            true => Err(error!(
                RmaRange,
                "an access reached memory that rank {target} has not attached to the window"
            )),
            false => Ok(()),
        }
    }
}
