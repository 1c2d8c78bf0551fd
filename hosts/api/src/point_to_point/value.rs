//! Sending and receiving `serde` values.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Process;
use super::message::encode;
use crate::{Result, Status};

impl<Of> Process<'_, Of> {
    /// Sends any `serde` value.
    ///
    /// ```
    /// # let universe = mica::initialize()?;
    /// # let world = universe.world();
    /// world.this_process().send_value(&("pressure", Some(1.5)))?;
    /// let (reading, _) = world.this_process().receive_value::<(String, Option<f64>)>()?;
    /// assert_eq!(reading, ("pressure".into(), Some(1.5)));
    /// # Ok::<(), mica::Error>(())
    /// ```
    pub fn send_value<T: Serialize + ?Sized>(&self, value: &T) -> Result<()> {
        self.send(&encode(value)?)
    }

    /// Receives what [`send_value`](Self::send_value) sent.
    pub fn receive_value<T: DeserializeOwned>(&self) -> Result<(T, Status)> {
        self.matched_probe()?.receive_value()
    }
}
