//! Unpredictable bytes, for secrets and for names that must not be guessed.

use rustix::rand::{GetRandomFlags, getrandom};

use crate::{Context, Result};

/// Bytes from the kernel, which never splits a request of up to 256.
pub fn random<const LEN: usize>() -> Result<[u8; LEN]> {
    const { assert!(LEN <= 256) };
    let mut bytes = [0; LEN];
    rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))
        .context("getrandom")?;
    Ok(bytes)
}
