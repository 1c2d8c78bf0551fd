//! Hints, as keys and values.

use crate::Result;
use crate::error::error;

/// Hints for a call or an object, in the order in which they were first set (MPI 5.0, chapter 10).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Info(Vec<(String, String)>);

impl Info {
    /// The longest key, in bytes.
    pub const MAX_KEY: usize = 255;
    /// The longest value, in bytes.
    pub const MAX_VALUE: usize = 1024;

    /// No hints.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Adds a hint or replaces its value.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        Self::check_key(key)?;
        if value.len() > Self::MAX_VALUE {
            let (length, limit) = (value.len(), Self::MAX_VALUE);
            return Err(error!(
                InfoValue,
                "the value of {key:?} has {length} bytes; the limit is {limit}"
            ));
        }
        self.insert(key, value);
        Ok(())
    }

    /// The value of a hint.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.position(key).map(|at| self.0[at].1.as_str())
    }

    /// Removes a hint, which must be there.
    pub fn delete(&mut self, key: &str) -> Result<()> {
        Self::check_key(key)?;
        let at = self
            .position(key)
            .ok_or_else(|| error!(InfoNokey, "the key {key:?} is not set"))?;
        self.0.remove(at);
        Ok(())
    }

    /// Sets every hint that `other` has, and keeps the rest.
    pub fn merge(&mut self, other: &Self) {
        other
            .iter()
            .for_each(|(key, value)| self.insert(key, value));
    }

    /// Removes the hints whose keys `keep` refuses.
    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.0.retain(|(key, _)| keep(key));
    }

    /// The number of hints.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no hints.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The keys and their values.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// Refuses a key that is empty or too long.
    pub fn check_key(key: &str) -> Result<()> {
        match key.len() {
            1..=Self::MAX_KEY => Ok(()),
            length => Err(error!(
                InfoKey,
                "the key has {length} bytes; it needs 1 to {}",
                Self::MAX_KEY
            )),
        }
    }

    fn position(&self, key: &str) -> Option<usize> {
        self.0.iter().position(|(known, _)| known == key)
    }

    pub(crate) fn insert(&mut self, key: &str, value: &str) {
        match self.position(key) {
            Some(at) => self.0[at].1 = value.into(),
            None => self.0.push((key.into(), value.into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorClass;

    #[test]
    fn keys_keep_their_first_place() {
        let mut info = Info::new();
        for (key, value) in [("b", "1"), ("a", "2"), ("c", "3"), ("b", "4")] {
            info.set(key, value).unwrap();
        }
        info.delete("a").unwrap();
        assert_eq!(info.iter().collect::<Vec<_>>(), [("b", "4"), ("c", "3")]);
    }

    #[test]
    fn bad_keys_and_values_have_their_own_classes() {
        let mut info = Info::new();
        let long = "x".repeat(2000);
        assert_eq!(info.set("", "v").unwrap_err().class(), ErrorClass::InfoKey);
        assert_eq!(
            info.set(&long, "v").unwrap_err().class(),
            ErrorClass::InfoKey
        );
        assert_eq!(
            info.set("k", &long).unwrap_err().class(),
            ErrorClass::InfoValue
        );
        assert_eq!(info.delete("k").unwrap_err().class(), ErrorClass::InfoNokey);
    }
}
