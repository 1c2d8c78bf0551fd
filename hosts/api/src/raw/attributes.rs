//! Words that a C library caches on a communicator, datatype or window (MPI 5.0, section 7.7).

use std::sync::{Arc, Mutex};

use crate::{Result, lock};

type CopyCallback = dyn Fn(usize, usize) -> Result<Option<usize>> + Send + Sync;
type DeleteCallback = dyn Fn(usize, usize) -> Result<()> + Send + Sync;

/// The key of an attribute. Clones are the same key, which lasts as long as anything uses it.
#[derive(Clone)]
pub struct Keyval {
    copy: Arc<CopyCallback>,
    delete: Arc<DeleteCallback>,
}

impl Keyval {
    /// A new key. Both callbacks get the owner's handle and the value. `copy` runs when the owner is
    /// duplicated, and gives the duplicate's value, if it is to have one. `delete` runs when a
    /// value is replaced or deleted.
    pub fn new(
        copy: impl Fn(usize, usize) -> Result<Option<usize>> + Send + Sync + 'static,
        delete: impl Fn(usize, usize) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self {
            copy: Arc::new(copy),
            delete: Arc::new(delete),
        }
    }
}

impl PartialEq for Keyval {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.copy, &other.copy)
    }
}

/// The attributes of one object. Callbacks run with no lock held, so they may use any object's
/// attributes. An attribute whose delete callback fails stays as it is.
#[derive(Default)]
pub struct Attributes(Mutex<Vec<(Keyval, usize)>>);

impl Attributes {
    /// No attributes.
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// The value under `key`.
    pub fn get(&self, key: &Keyval) -> Option<usize> {
        lock(&self.0)
            .iter()
            .find(|(known, _)| known == key)
            .map(|&(_, value)| value)
    }

    /// Stores a value, after deleting the one that was there.
    pub fn set(&self, owner: usize, key: &Keyval, value: usize) -> Result<()> {
        self.delete(owner, key)?;
        lock(&self.0).push((key.clone(), value));
        Ok(())
    }

    /// Deletes the value under `key`, if there is one.
    pub fn delete(&self, owner: usize, key: &Keyval) -> Result<()> {
        if let Some(value) = self.get(key) {
            (key.delete)(owner, value)?;
            lock(&self.0).retain(|(known, _)| known != key);
        }
        Ok(())
    }

    /// Deletes every value, the last one set first, as when the owner is freed.
    pub fn clear(&self, owner: usize) -> Result<()> {
        let last = || lock(&self.0).last().map(|(key, _)| key.clone());
        while let Some(key) = last() {
            self.delete(owner, &key)?;
        }
        Ok(())
    }

    /// Gives a duplicate of `owner` the values that the copy callbacks return.
    pub fn copy_to(&self, owner: usize, duplicate: &Self) -> Result<()> {
        let entries = lock(&self.0).clone();
        for (key, value) in entries {
            if let Some(copied) = (key.copy)(owner, value)? {
                lock(&duplicate.0).push((key, copied));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::error;

    #[test]
    fn callbacks_see_copies_replacements_and_the_reverse_order_of_setting() {
        let deleted = Arc::new(Mutex::new(Vec::new()));
        let key = |inherited: bool| {
            let deleted = deleted.clone();
            let delete = move |owner, value| {
                lock(&deleted).push((owner, value));
                Ok(())
            };
            Keyval::new(move |_, value| Ok(inherited.then_some(value + 1)), delete)
        };
        let (a, b) = (key(true), key(false));
        let (original, duplicate) = (Attributes::new(), Attributes::new());
        for (key, value) in [(&a, 10), (&b, 20), (&a, 30)] {
            original.set(7, key, value).unwrap();
        }
        original.copy_to(7, &duplicate).unwrap();
        assert_eq!((duplicate.get(&a), duplicate.get(&b)), (Some(31), None));
        original.clear(7).unwrap();
        assert_eq!(*lock(&deleted), [(7, 10), (7, 30), (7, 20)]);
    }

    #[test]
    fn a_failed_delete_keeps_the_value() {
        let key = Keyval::new(|_, _| Ok(None), |_, _| Err(error!(Other, "busy")));
        let attributes = Attributes::new();
        attributes.set(0, &key, 1).unwrap();
        assert!(attributes.set(0, &key, 2).is_err());
        assert!(attributes.clear(0).is_err());
        assert_eq!(attributes.get(&key), Some(1));
    }
}
