//! What a message in device memory does besides packing and unpacking.
//!
//! To an mtl such a message is a cursor like any other, and so it crosses every interconnect. One
//! that knows of [`IpcKey`]s can have it copied from device to device within a host.

use std::panic::{AssertUnwindSafe, catch_unwind};

use abi_stable::StableAbi;
use abi_stable::std_types::{ROption, RResult};

use crate::abi::Spare;
use crate::{Error, ErrorKind, Result};

/// Names one side's buffer to the other. Only [`DeviceCursor`]s read it.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub struct IpcKey(pub [u64; 16]);

/// One side's step towards a copy from device to device.
///
/// The receiver begins, with no key. Each [`Key`](Self::Key) goes to the other side, and the
/// receiver gives none but its first.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub enum IpcStep {
    /// The bytes are in the receiver's buffer.
    Copied,
    /// It is the other side's turn. The buffer is open to it until the operation ends.
    Key(IpcKey),
    /// The bytes must go as fragments.
    Refused,
}

/// The state of one send or receive in device memory.
pub trait DeviceCursor: Send + 'static {
    /// Fills `into` with the message's bytes from `offset`. A failure is for `finish` to report.
    fn pack(&mut self, offset: usize, into: &mut [u8]);

    /// Stores `from` as the message's bytes from `offset`, by the time that `finish` returns.
    fn unpack(&mut self, offset: usize, from: &[u8]);

    /// Takes a step towards copying the first `len` bytes.
    fn ipc(&mut self, is_send: bool, len: usize, theirs: Option<&IpcKey>) -> IpcStep;

    /// Ends the operation.
    fn finish(self) -> Result<()>;
}

/// The calls by which a plugin reaches the host's [`DeviceCursor`], which lies behind them.
#[repr(C)]
#[derive(StableAbi)]
pub(crate) struct Calls {
    pub ipc: unsafe extern "C" fn(*mut u8, bool, usize, ROption<&IpcKey>) -> IpcStep,
    /// Frees the whole.
    pub finish: unsafe extern "C" fn(*mut u8) -> RResult<(), Error>,
    spare: Spare<48>,
}

#[repr(C)]
pub(crate) struct WithCalls<C> {
    calls: Calls,
    pub cursor: std::sync::Mutex<C>,
}

impl<C: DeviceCursor> WithCalls<C> {
    pub fn leak(cursor: C) -> *mut Self {
        let calls = Calls {
            ipc: ipc::<C>,
            finish: finish::<C>,
            spare: Spare::ZERO,
        };
        let cursor = cursor.into();
        Box::into_raw(Box::new(Self { calls, cursor }))
    }
}

unsafe extern "C" fn ipc<C: DeviceCursor>(
    this: *mut u8,
    is_send: bool,
    len: usize,
    theirs: ROption<&IpcKey>,
) -> IpcStep {
    // SAFETY: `leak` put this function in a `WithCalls<C>`, which lives until `finish`.
    let cursor = unsafe { &(*this.cast::<WithCalls<C>>()).cursor };
    let step = || Some(cursor.lock().ok()?.ipc(is_send, len, theirs.into()));
    (catch_unwind(AssertUnwindSafe(step)).ok().flatten()).unwrap_or(IpcStep::Refused)
}

unsafe extern "C" fn finish<C: DeviceCursor>(this: *mut u8) -> RResult<(), Error> {
    // SAFETY: as for `ipc`, and an operation ends once.
    let whole = unsafe { Box::from_raw(this.cast::<WithCalls<C>>()) };
    let finish = || Some(whole.cursor.into_inner().ok()?.finish());
    let panicked = || {
        Err(Error::new(
            ErrorKind::Panicked,
            "a device's cursor panicked",
        ))
    };
    (catch_unwind(AssertUnwindSafe(finish)).ok().flatten())
        .unwrap_or_else(panicked)
        .into()
}
