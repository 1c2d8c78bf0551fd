//! A function that the program has handed to MPI.

use std::sync::{Arc, Mutex};

use crate::arguments::Address;
use crate::process::lock;

/// A function of the program, with the closure `F` that calls it in the way of its language.
///
/// A library of C++ bindings first passes its function as if it were C's, and then says how to
/// call it. So the closure can be replaced.
pub struct Callback<F: ?Sized> {
    pub address: usize,
    caller: Mutex<Arc<F>>,
}

impl<F: ?Sized> Callback<F> {
    pub fn new(function: Address, caller: Arc<F>) -> Self {
        Self {
            address: function.raw().expose_provenance(),
            caller: Mutex::new(caller),
        }
    }

    pub fn caller(&self) -> Arc<F> {
        lock(&self.caller).clone()
    }

    pub fn set_caller(&self, caller: Arc<F>) {
        *lock(&self.caller) = caller;
    }
}
