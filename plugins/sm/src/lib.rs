//! The btl for ranks on one host.
//!
//! On its first send to a peer, a rank makes a fifo in anonymous memory and hands that over a local
//! socket (`outbound`). The receiver polls only the fifos that are busy (`inbound`). It arms the
//! others, and their writers then set a bit on its `board`, and ring the socket if it is asleep.
//! Large messages can also be copied straight between the processes (`single_copy`).

mod board;
mod inbound;
mod memory;
mod module;
mod outbound;
mod params;
mod single_copy;
mod sockets;
#[cfg(test)]
mod tests;

mica_framework::export_btl!(
    module::Sm,
    name = "sm",
    exclusivity = 65535,
    reach = "host",
    aliases = ["vader"]
);
