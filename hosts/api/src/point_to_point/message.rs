//! Messages whose length is known before they are received, and `serde` values, which need that.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::error;
use crate::{Buffer, BufferMut, Items, Result, Status, raw};

/// A message that a [matched probe](super::Process::matched_probe) has claimed (MPI 5.0, section 3.8.2).
/// If it is dropped, the next receive that fits gets it.
#[must_use = "a claimed message that is dropped is left to other receives"]
pub struct Message(pub(super) raw::Message);

impl Message {
    /// The message's source, tag and length.
    pub fn status(&self) -> Status {
        self.0.status()
    }

    /// Receives it into `buffer`.
    pub fn receive_into<B: BufferMut + ?Sized>(self, buffer: &mut B) -> Result<Status> {
        // SAFETY: the buffer is borrowed for the call.
        unsafe { self.0.receive(buffer.as_raw_mut()) }
    }

    /// Receives it as any number of `T`.
    pub fn receive_vec<T: Items>(self) -> Result<(Vec<T>, Status)> {
        let mut items = room_for(self.status());
        let status = self.receive_into(&mut items)?;
        check_filled(&items, status).map(|()| (items, status))
    }

    /// Receives it as what [`send_value`](super::Process::send_value) sent.
    pub fn receive_value<T: DeserializeOwned>(self) -> Result<(T, Status)> {
        let (bytes, status) = self.receive_vec()?;
        Ok((decode(&bytes, status)?, status))
    }
}

/// Enough items to hold the message.
pub(super) fn room_for<T: Items>(status: Status) -> Vec<T> {
    let item = T::zeroed();
    vec![item; status.bytes.div_ceil(item.as_raw().size().max(1))]
}

// Values travel as CBOR. It describes itself, which untagged enums and flattened fields need, and
// which turns a mismatch of types into an error.
pub(crate) fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes)
        .map_err(|cause| error!(Conversion, "the value cannot be serialised: {cause}"))?;
    Ok(bytes)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8], status: Status) -> Result<T> {
    ciborium::from_reader(bytes).map_err(|cause| {
        let cause = match cause {
            ciborium::de::Error::Semantic(_, mismatch) => mismatch,
            _ => "it was not sent as a value".into(),
        };
        let (source, name) = (status.source, std::any::type_name::<T>());
        error!(
            Conversion,
            "the message from {source} is not a `{name}`: {cause}"
        )
        .with_status(status)
    })
}

/// Refuses a message that left part of `buffer` without a value.
#[inline]
pub(super) fn check_filled(buffer: &impl Buffer, status: Status) -> Result<()> {
    let (bytes, expected) = (status.bytes, buffer.as_raw().size());
    if bytes == expected {
        return Ok(());
    }
    let message = format!(
        "the message has {bytes} bytes where {expected} were expected; do both sides name the same type?"
    );
    Err(crate::Error::new(crate::ErrorClass::Type, message).with_status(status))
}
