//! The ids by which the two sides name a rendezvous on the wire. They are not reused soon, so a
//! late frame cannot be taken for another message's.

use slotmap::{DefaultKey, Key, KeyData};

pub fn key(id: u64) -> DefaultKey {
    KeyData::from_ffi(id).into()
}

pub fn id(key: DefaultKey) -> u64 {
    key.data().as_ffi()
}
