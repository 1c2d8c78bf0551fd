//! A sender's name with its proof: what goes in front of anything that an unauthenticated peer could send too.

use crate::{Host, Mac, PeerId};

/// Tells one peer who this process is, and proves that it is in the job.
///
/// Whoever sees a greeting can repeat it. Where others can read the link, use [`Host::proof`] with
/// a counter that the receiver checks.
#[derive(Clone, Copy)]
pub struct Greeting([u8; Self::SIZE]);

impl Greeting {
    /// The size on the wire.
    pub const SIZE: usize = size_of::<u64>() + size_of::<Mac>();

    /// The greeting for the peer named `to`. `purpose` keeps protocols apart.
    pub fn new(host: &Host, purpose: [u8; 8], to: u64) -> Self {
        let mut bytes = [0; Self::SIZE];
        let (name, proof) = bytes.split_at_mut(size_of::<u64>());
        name.copy_from_slice(&host.job().name.to_le_bytes());
        proof.copy_from_slice(&host.proof(purpose, to, 0));
        Self(bytes)
    }

    /// The form for the wire.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The sender and the rest of `packet`, if that starts with a genuine greeting to this process.
    pub fn admit<'a>(
        host: &Host,
        purpose: [u8; 8],
        packet: &'a [u8],
    ) -> Option<(PeerId, &'a [u8])> {
        let (name, rest) = packet.split_first_chunk()?;
        let ((proof, rest), name) = (rest.split_first_chunk()?, u64::from_le_bytes(*name));
        let is_genuine = host.verify(purpose, name, 0, *proof);
        Some((is_genuine.then(|| host.identify(name))??, rest))
    }
}
