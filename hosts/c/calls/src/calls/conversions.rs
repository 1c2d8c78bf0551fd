//! Handles as integers. Every handle of Mica's fits in one as it is.

use crate::arguments::{Handle, Int};

pub fn to_int<T>(handle: Handle<T>) -> i32 {
    handle.raw as i32
}

pub fn from_int(number: Int) -> usize {
    number.int() as u32 as usize
}
