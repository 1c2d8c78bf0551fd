//! The one way to show that a message comes from a member of the job.

/// A message authentication code under the job's secret.
pub type Mac = [u8; 16];

/// Computes codes under a job's keys. [`Host`](crate::Host) does, and a closure does for tests.
pub trait Keys {
    /// The code of `message` under the key that the two processes of these names share.
    fn mac_between(&self, from: u64, to: u64, message: &[u8]) -> Mac;
}

impl<F: Fn(&[u8]) -> Mac> Keys for F {
    fn mac_between(&self, _: u64, _: u64, message: &[u8]) -> Mac {
        self(message)
    }
}

/// What a code vouches for. The sender and the receiver each fill one in from the message.
#[derive(Clone, Copy)]
pub struct Proof<'a> {
    /// Keeps protocols, and the steps of one protocol, apart.
    pub purpose: [u8; 8],
    /// The sender's [name](crate::JobInfo::name).
    pub from: u64,
    /// The receiver's name, so that the message is of no use with another.
    pub to: u64,
    /// The rest of what must not be forged, such as a counter against replays. The parts are
    /// joined, so only the last may vary in length.
    pub covers: &'a [&'a [u8]],
}

/// A message of up to this length is joined on the stack.
const SHORT: usize = 256;

impl Proof<'_> {
    /// The code to send along.
    #[inline]
    pub fn code(&self, keys: &impl Keys) -> Mac {
        let head = [self.purpose, self.from.to_le_bytes(), self.to.to_le_bytes()];
        let parts = || {
            [head.as_flattened()]
                .into_iter()
                .chain(self.covers.iter().copied())
        };
        let (mut short, mut long) = ([0; SHORT], Vec::new());
        let len = parts().map(<[u8]>::len).sum();
        let message = short.get_mut(..len).unwrap_or_else(|| {
            long.resize(len, 0);
            &mut long
        });
        parts().fold(0, |start, part| {
            message[start..][..part.len()].copy_from_slice(part);
            start + part.len()
        });
        keys.mac_between(self.from, self.to, message)
    }

    /// Whether `code` is the right one.
    #[inline]
    pub fn holds(&self, keys: &impl Keys, code: Mac) -> bool {
        // As one integer, so that the time taken does not tell how many bytes were right.
        u128::from_le_bytes(self.code(keys)) ^ u128::from_le_bytes(code) == 0
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{DefaultHasher, Hasher};

    use super::*;

    fn keys(message: &[u8]) -> Mac {
        let mut hasher = DefaultHasher::new();
        hasher.write(message);
        u128::from(hasher.finish()).to_le_bytes()
    }

    #[test]
    fn a_code_holds_for_no_other_purpose_sender_receiver_or_byte() {
        for len in [1, SHORT - 25, SHORT - 24, SHORT - 23, 5000] {
            let (body, mut changed) = (vec![7; len], vec![7; len]);
            changed[len - 1] = 8;
            let (purpose, covers, changed) = (*b"greeting", &[&body[..]], &[&changed[..]]);
            let proof = Proof {
                purpose,
                from: 1,
                to: 2,
                covers,
            };
            let code = proof.code(&keys);
            assert!(proof.holds(&keys, code));
            for other in [
                Proof {
                    purpose: *b"farewell",
                    ..proof
                },
                Proof {
                    from: 2,
                    to: 1,
                    ..proof
                },
                Proof { to: 3, ..proof },
                Proof {
                    covers: changed,
                    ..proof
                },
            ] {
                assert!(!other.holds(&keys, code));
            }
        }
    }
}
