//! The btl for reliable datagrams: ordered delivery over UDP, with one socket for all peers.
//!
//! `protocol` is the whole of the reliability, as a state machine that opens no socket and reads
//! no clock. `traffic` joins it to the `socket`, and to the `paths` that lead to each peer.
//!
//! There is no handshake: every datagram proves the job's secret, and the first carries data.

mod addresses;
mod module;
mod params;
mod paths;
mod protocol;
mod socket;
mod traffic;
mod wire;

mica_framework::export_btl!(
    module::Rxd,
    name = "rxd",
    exclusivity = 50,
    reach = "network"
);
