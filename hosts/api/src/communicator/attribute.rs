//! Rust values cached on a communicator (MPI 5.0, section 7.7).

use std::any::{Any, TypeId};
use std::sync::Arc;

use super::{AttributeEntry, Communicator};
use crate::lock;

/// A value that a library keeps on a communicator. Its type is its key.
pub trait Attribute: Any + Send + Sync {
    /// Whether a duplicate of the communicator shares the value.
    const INHERITED: bool = false;
}

impl Communicator {
    /// Keeps `value` until it is replaced or removed, or the communicator is freed. Returns the
    /// value that it replaces.
    pub fn set_attribute<A: Attribute>(&self, value: A) -> Option<Arc<A>> {
        let entry = AttributeEntry {
            value: Arc::new(value),
            inherited: A::INHERITED,
        };
        lock(&self.0.attributes)
            .insert(TypeId::of::<A>(), entry)?
            .value
            .downcast()
            .ok()
    }

    /// The value of this type, if there is one.
    pub fn attribute<A: Attribute>(&self) -> Option<Arc<A>> {
        lock(&self.0.attributes)
            .get(&TypeId::of::<A>())?
            .value
            .clone()
            .downcast()
            .ok()
    }

    /// Takes the value of this type off the communicator.
    pub fn remove_attribute<A: Attribute>(&self) -> Option<Arc<A>> {
        lock(&self.0.attributes)
            .remove(&TypeId::of::<A>())?
            .value
            .downcast()
            .ok()
    }

    pub(super) fn inherit_attributes(&self, original: &Self) {
        let mut table = lock(&original.0.attributes).clone();
        table.retain(|_, entry| entry.inherited);
        *lock(&self.0.attributes) = table;
    }
}
