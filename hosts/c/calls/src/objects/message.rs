//! Messages of matched probes.

use std::cell::Cell;

use mica::raw;

use super::{Object, kind};
use crate::constants::MPI_MESSAGE_NULL;

/// A message that a matched probe has claimed.
#[derive(Default)]
pub struct Message(pub Cell<raw::Claim>);

// SAFETY: MPI gives a message to one thread at a time: its probe's, and then its receive's.
unsafe impl Sync for Message {}

impl Object for Message {
    const ON_MESSAGE_PATH: bool = true;
    kind!(Message, "message", Request, MPI_MESSAGE_NULL, Message);
}
