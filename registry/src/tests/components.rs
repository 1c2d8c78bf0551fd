//! Components whose parameters say how their `open` ends.

use mica_framework::btl::prelude::*;
use mica_framework::mtl::prelude::{Envelope, Found, Incoming, Mtl, OperationId, Outgoing};
use mica_framework::{Job, JobInfo, Mac, builtin_btl, builtin_mtl};

#[derive(Params)]
pub struct Config {
    /// How `open` ends.
    #[param(default = "well", choices = ["well", "warning", "unavailable", "failed", "invalid"])]
    ending: String,
    /// A number.
    #[param(default = 1, range = 1..=16)]
    links: u32,
    /// Whether the selection asks for the component.
    #[param(default = false)]
    requested: bool,
}

/// A btl or an mtl that only describes its parameters. With `true`, the mtl runs over btls.
pub struct Idle<const OVER_BTLS: bool = false>(String);

impl<const OVER_BTLS: bool> Idle<OVER_BTLS> {
    fn new(config: &Config) -> Result<Self> {
        match config.ending.as_str() {
            "warning" => tracing::warn!(target: "mca_btl", "tcp: eth9 matches nothing"),
            "unavailable" => return Err(Error::unavailable("no device")),
            "failed" => return Err(Error::failed("it broke")),
            "invalid" => return Err(Error::invalid("both lists are set")),
            _ => {}
        }
        let Config {
            links, requested, ..
        } = config;
        Ok(Self(format!("links {links}, requested {requested}")))
    }
}

impl Btl for Idle {
    type Params = Config;

    fn open(config: &Config, _: &Host) -> Result<Vec<Self>> {
        Ok(vec![Self::new(config)?])
    }
    fn caps(&self) -> Caps {
        Caps::send_up_to(64)
    }
    fn address(&self) -> Vec<u8> {
        Vec::new()
    }
    fn connect(&mut self, _: &Peer, _: &[&[u8]]) -> Result<()> {
        Ok(())
    }
    fn send(&mut self, _: PeerId, _: Header, _: &[u8]) -> Sent {
        Sent::Full
    }
    fn progress(&mut self, _: &mut Inbox<'_>) -> Result<usize> {
        Ok(0)
    }
    fn before_sleep(&mut self, _: &mut WaitSet) {}
    fn describe(&self) -> String {
        self.0.clone()
    }
}

impl<const OVER_BTLS: bool> Mtl for Idle<OVER_BTLS> {
    type Params = Config;

    fn open(config: &Config, host: &Host) -> Result<Self> {
        if OVER_BTLS {
            host.open_btls()?;
        }
        Self::new(config)
    }
    fn address(&self) -> Vec<u8> {
        Vec::new()
    }
    fn send(&mut self, _: Outgoing) {}
    fn receive(&mut self, _: Incoming) {}
    fn probe(&mut self, _: &Envelope, _: bool) -> Result<Option<Found>> {
        Ok(None)
    }
    fn receive_claimed(&mut self, _: u64, _: Incoming) {}
    fn cancel(&mut self, _: OperationId, _: &Envelope) {}
    fn progress(&mut self) -> Result<usize> {
        Ok(0)
    }
    fn before_sleep(&mut self, _: &mut WaitSet) {}
    fn describe(&self) -> String {
        self.0.clone()
    }
}

builtin_btl!(Idle, name = "self", exclusivity = 90, reach = "process");
builtin_btl!(
    Idle,
    name = "sm",
    exclusivity = 80,
    reach = "host",
    aliases = ["vader"]
);
builtin_btl!(Idle, name = "pcie", exclusivity = 70, reach = "fabric");
builtin_btl!(Idle, name = "tcp", exclusivity = 60, reach = "network");
builtin_btl!(Idle, name = "rxd", exclusivity = 50, reach = "network");
builtin_mtl!(Idle<false>, name = "ofi", priority = 25, reach = "fabric");
builtin_mtl!(Idle<true>, name = "soft", priority = 20);

/// A job whose ranks never meet.
pub struct Shape(pub JobInfo);

impl Job for Shape {
    fn info(&self) -> JobInfo {
        self.0
    }
    fn peer(&self, _: PeerId) -> Result<Peer> {
        Err(Error::unsupported("meeting a peer"))
    }
    fn identify(&self, _: u64) -> Option<PeerId> {
        None
    }
    fn mac(&self, _: &[u8]) -> Mac {
        Mac::default()
    }
}
