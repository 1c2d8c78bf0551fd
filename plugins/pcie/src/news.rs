//! What the aperture and the host's sockets tell the module.

use mica_framework::fifo::ReaderModule;
use mica_framework::{Error, PeerId};

/// What has become of a peer.
pub enum News {
    /// It has connected, and this is its fifo.
    Sender(PeerId, ReaderModule),
    Ended(PeerId, Error),
}
