//! The built-in address vectors. They differ in what a handle means and in where addresses lie.
//!
//! | Component | Handles | Memory |
//! | --- | --- | --- |
//! | [`Table`] | Dense indices; the lowest free one is reused | The process's |
//! | [`Map`] | Opaque; a stale one is detected | The process's |
//! | [`Shared`] | The same in every process; never reused | One copy for the host |

mod map;
mod shared;
mod slots;
mod table;

use mica_framework::av::prelude::*;

pub use map::Map;
pub use shared::Shared;
pub use table::Table;

/// The most addresses in one vector.
const MOST_ADDRESSES: usize = 1 << 30;
/// The longest address, in bytes.
const LONGEST_ADDRESS: usize = 1 << 16;

/// The parameters of each built-in av.
#[derive(Params)]
pub struct Config {
    /// Addresses to make room for at first, where the vector's user gives no number.
    #[param(default = 64, range = 0..=0x4000_0000, level = 7)]
    capacity: Capacity,
}

impl Config {
    fn applied_to(&self, options: &Options) -> Options {
        let capacity = match options.capacity {
            0 => self.capacity.get(),
            given => given,
        };
        Options {
            capacity,
            ..options.clone()
        }
    }
}

/// Checks `options` against the limits, and returns how many addresses to make room for.
fn first_capacity(options: &Options) -> Result<usize> {
    if !(1..=LONGEST_ADDRESS).contains(&options.address_len) {
        return Err(Error::invalid(format_args!(
            "an address has 1 to {LONGEST_ADDRESS} bytes, not {}",
            options.address_len
        )));
    }
    check_count(options.capacity)?;
    Ok(Capacity::round(options.capacity, 1)?.get())
}

fn check_count(addresses: usize) -> Result<()> {
    if addresses > MOST_ADDRESSES {
        return Err(Error::invalid(format_args!(
            "a vector holds at most {MOST_ADDRESSES} addresses, not {addresses}"
        )));
    }
    Ok(())
}

fn check_length(address: &[u8], expected: usize) -> Result<()> {
    if address.len() != expected {
        return Err(Error::invalid(format_args!(
            "this vector's addresses have {expected} bytes, not {}",
            address.len()
        )));
    }
    Ok(())
}

/// An address's count of inserts, after one more.
fn counted(inserts: u32) -> Result<u32> {
    let more = inserts.checked_add(1);
    more.ok_or_else(|| Error::invalid("an address was inserted 2^32 times and never removed"))
}

fn unknown(handle: Handle) -> Error {
    Error::invalid(format_args!(
        "the handle {:#x} stands for no address",
        handle.0
    ))
}

/// XXH3 is a fixed algorithm, so processes from different builds agree on a shared index.
#[inline]
fn hash(address: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(address)
}
