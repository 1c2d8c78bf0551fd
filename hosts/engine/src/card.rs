//! What a process tells its peers about itself, and the secret that they share.

use mica_framework::{Context, Mac, Peer, PeerId};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A process's address, with what a peer must agree on before using it.
#[derive(Serialize, Deserialize)]
pub struct Card {
    /// First, so that any version can read it.
    version: String,
    selection: String,
    pub host: String,
    address: Vec<u8>,
}

const VERSION: &str = env!("CARGO_PKG_VERSION");

impl Card {
    pub fn new(selection: String, address: Vec<u8>) -> Self {
        let host = rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned();
        Self {
            version: VERSION.into(),
            selection,
            host,
            address,
        }
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        postcard::to_stdvec(self).context("encoding an address")
    }

    /// Reads the card of the process called `other`, and checks that this one, `me`, can work
    /// with it.
    pub fn read_other(&self, bytes: &[u8], me: &str, other: &str) -> Result<Self> {
        let garbled = |_| Error::invalid(format_args!("the address of {other} is garbled"));
        let here = &self.host;
        let version: &str = postcard::from_bytes(bytes).map_err(garbled)?;
        if version != VERSION {
            return Err(Error::invalid(format_args!(
                "{other} runs Mica {version}, but {me} on {here} runs Mica {VERSION}; \
                 use the same install everywhere"
            )));
        }
        let card: Self = postcard::from_bytes(bytes).map_err(garbled)?;
        if card.selection != self.selection {
            return Err(Error::invalid(format_args!(
                "{other} on {} selected {}, but {me} on {here} selected {}; \
                 give all of them the same settings",
                card.host, card.selection, self.selection
            )));
        }
        Ok(card)
    }

    pub fn peer(&self, id: PeerId, name: u64, is_local: bool, called: &str) -> Peer {
        Peer::new(
            id,
            name,
            is_local,
            &format!("{called} on {}", self.host),
            &self.address,
        )
    }
}

/// What only the job's members know. It has no `Debug`, so that it cannot reach a log.
pub struct Secret([u8; 32]);

impl Secret {
    pub fn derive(material: &[u8]) -> Self {
        Self(blake3::derive_key("Mica job secret, version 1", material))
    }

    pub fn mac(&self, message: &[u8]) -> Mac {
        let mut mac = Mac::default();
        mac.copy_from_slice(&blake3::keyed_hash(&self.0, message).as_bytes()[..size_of::<Mac>()]);
        mac
    }
}

/// Unpredictable bytes from the kernel, which never splits a request this small.
pub fn random<const LEN: usize>() -> Result<[u8; LEN]> {
    let mut bytes = [0; LEN];
    let flags = rustix::rand::GetRandomFlags::empty();
    rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut bytes, flags))
        .context("getrandom")?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(theirs: &Card) -> String {
        let mine = Card::new("mtl soft".into(), vec![1]);
        mine.read_other(&theirs.to_bytes().unwrap(), "rank 1", "rank 0")
            .err()
            .unwrap()
            .to_string()
    }

    #[test]
    fn another_version_is_refused_with_both_named() {
        let text = refusal(&Card {
            version: "9.9.9".into(),
            ..Card::new("mtl soft".into(), vec![])
        });
        assert!(
            text.contains("rank 0 runs Mica 9.9.9") && text.contains(VERSION),
            "{text}"
        );
    }

    #[test]
    fn another_selection_is_refused_with_both_named() {
        let text = refusal(&Card::new("mtl ofi".into(), vec![]));
        assert!(
            text.contains("mtl ofi") && text.contains("mtl soft"),
            "{text}"
        );
    }
}
