//! The wire format of a datatype.
//!
//! It travels as the way to build it, so the receiver trusts no bound that it did not work out. That
//! is a flat list of constructors, each after those that it uses, and each only once.

use std::collections::HashMap;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::definition::Kind;
use super::{Constructor, Datatype, Predefined};
use crate::Result;
use crate::error;

#[derive(Serialize, Deserialize)]
enum Encoded<C> {
    Predefined(Predefined),
    /// Each constructor with the types that it is given. The last one builds the whole.
    Derived(Vec<(C, Vec<Child>)>),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Child {
    Predefined(Predefined),
    /// A place in the list.
    Earlier(usize),
}

fn flatten(whole: &Constructor) -> Vec<(&Constructor, Vec<Child>)> {
    let (mut list, mut places) = (Vec::new(), HashMap::new());
    let mut stack = vec![(whole, whole.children().peekable(), Vec::new())];
    while let Some((constructor, rest, children)) = stack.last_mut() {
        let child = match rest.peek().copied().map(|it| &it.kind) {
            Some(Kind::Predefined(predefined)) => Child::Predefined(*predefined),
            Some(Kind::Derived(derived)) => {
                let inner = &derived.constructor;
                let Some(&place) = places.get(&std::ptr::from_ref(inner)) else {
                    stack.push((inner, inner.children().peekable(), Vec::new()));
                    continue;
                };
                Child::Earlier(place)
            }
            None => {
                places.insert(std::ptr::from_ref(*constructor), list.len());
                list.push((*constructor, std::mem::take(children)));
                stack.pop();
                continue;
            }
        };
        children.push(child);
        rest.next();
    }
    list
}

fn rebuild(list: Vec<(Constructor, Vec<Child>)>) -> Result<Datatype> {
    let missing = || error!(Type, "a constructor names a type that is not there");
    let mut built = Vec::<Datatype>::new();
    for (mut constructor, children) in list {
        let mut children = children.into_iter();
        for place in constructor.children_mut() {
            *place = match children.next().ok_or_else(missing)? {
                Child::Predefined(predefined) => predefined.datatype().clone(),
                Child::Earlier(place) => built.get(place).ok_or_else(missing)?.clone(),
            };
        }
        built.push(Datatype::new(constructor)?);
    }
    built.pop().ok_or_else(missing)
}

impl Datatype {
    /// The type as bytes, from which another process rebuilds it with [`decode`](Self::decode).
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("every part of a datatype has a known length")
    }

    /// Rebuilds an [encoded](Self::encode) type, with the checks that its constructors make.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        postcard::from_bytes(bytes)
            .map_err(|cause| error!(Type, "a peer's datatype is malformed: {cause}"))
    }
}

impl Serialize for Datatype {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.kind {
            Kind::Predefined(predefined) => Encoded::Predefined(*predefined),
            Kind::Derived(derived) => Encoded::Derived(flatten(&derived.constructor)),
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Datatype {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Encoded::deserialize(deserializer)? {
            Encoded::Predefined(predefined) => Ok(predefined.datatype().clone()),
            Encoded::Derived(list) => rebuild(list).map_err(D::Error::custom),
        }
    }
}
