//! What a process keeps for an open file.

use std::sync::{Arc, Mutex};

use mica_api::Communicator;

use crate::descriptor::Descriptor;
use crate::hints::Hints;
use crate::view::Mapping;
use crate::{Mode, aggregators, server};

/// What the workers share with the program's threads.
pub(crate) struct Inner {
    /// A duplicate of the program's communicator, so that the file's messages meet no others.
    pub comm: Communicator,
    pub descriptor: Descriptor,
    pub mode: Mode,
    pub state: Mutex<State>,
    pub aggregators: Mutex<aggregators::Aggregators>,
    pub server: server::Client,
}

/// What the program can change.
pub(crate) struct State {
    pub view: Arc<Mapping>,
    pub hints: Hints,
    pub is_atomic: bool,
    /// The individual file pointer, in bytes of the view.
    pub pointer: u64,
    pub shared_pointer: server::Epoch,
}
