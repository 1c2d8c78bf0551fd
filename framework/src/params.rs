//! Parameters, each declared once as a field of a struct.
//!
//! ```
//! use mica_framework::{Capacity, Params, Size};
//!
//! #[derive(Params)]
//! struct Config {
//!     /// Largest message that travels in one fragment.
//!     #[param(default = "8KiB", range = 64..)]
//!     max_send: Size,
//!     /// Sends that may be in flight to one peer.
//!     #[param(default = 64, range = 1..=4096, level = 5)]
//!     depth: Capacity,
//!     /// How to find the device.
//!     #[param(default = "auto", choices = ["auto", "first"])]
//!     search: String,
//! }
//! assert!(Config::DECLARATIONS.contains("Sends that may be in flight"));
//! ```
//!
//! The doc comment is the help text. `level` runs from 1 (for every user) to 9 (for developers).
//! `#[param(flatten)]` includes the fields of another such struct. The registry checks each value
//! against its declaration before the component sees it.

use crate::{Error, Result};

/// A component's parameters. Derive it; `()` declares none.
pub trait Params: Sized {
    /// One TOML `[[param]]` table for each parameter.
    const DECLARATIONS: &'static str;

    /// Takes one value for each declaration, in order.
    fn from_values(values: &mut dyn Iterator<Item = Value>) -> Result<Self>;
}

impl Params for () {
    const DECLARATIONS: &'static str = "";

    fn from_values(_: &mut dyn Iterator<Item = Value>) -> Result<Self> {
        Ok(())
    }
}

/// A parameter's checked value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// For the type `bool`.
    Bool(bool),
    /// For the types `integer`, `size` and `capacity`.
    Integer(i64),
    /// For the type `text`.
    Text(String),
    /// For the type `list`.
    List(Vec<String>),
}

/// A number of bytes, which users may write as `64k` or `8KiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub usize);

/// The capacity of a queue or table: a power of two. Users may write 0 for the default.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Capacity(usize);

impl Capacity {
    /// Rounds `requested`, or `default` if that is 0, up to a power of two.
    pub fn round(requested: usize, default: usize) -> Result<Self> {
        let wanted = if requested == 0 { default } else { requested };
        let rounded = wanted
            .checked_next_power_of_two()
            .filter(|&n| isize::try_from(n).is_ok());
        rounded.map(Self).ok_or_else(|| {
            Error::invalid(format_args!(
                "a capacity of {wanted} cannot be rounded up to a power of two"
            ))
        })
    }

    /// The number of entries.
    pub fn get(self) -> usize {
        self.0
    }
}

/// A type that a parameter may have.
pub trait ParamType: Sized {
    /// The type's name in a declaration.
    const NAME: &'static str;

    /// `None` if the value has another type, or does not fit.
    fn from_value(value: Value) -> Option<Self>;
}

macro_rules! param_types {
    ($($type:ty, $name:literal, $variant:ident($value:ident) => $convert:expr;)*) => {$(
        impl ParamType for $type {
            const NAME: &'static str = $name;

            fn from_value(value: Value) -> Option<Self> {
                match value {
                    Value::$variant($value) => $convert,
                    _ => None,
                }
            }
        }
    )*};
}

param_types! {
    bool, "bool", Bool(flag) => Some(flag);
    u8, "integer", Integer(number) => number.try_into().ok();
    u16, "integer", Integer(number) => number.try_into().ok();
    u32, "integer", Integer(number) => number.try_into().ok();
    u64, "integer", Integer(number) => number.try_into().ok();
    usize, "integer", Integer(number) => number.try_into().ok();
    i32, "integer", Integer(number) => number.try_into().ok();
    i64, "integer", Integer(number) => Some(number);
    Size, "size", Integer(number) => number.try_into().ok().map(Size);
    Capacity, "capacity", Integer(number) => Capacity::round(number.try_into().ok()?, 1).ok();
    String, "text", Text(text) => Some(text);
    Vec<String>, "list", List(items) => Some(items);
}

/// The derive's step for one field.
#[doc(hidden)]
pub fn next_value<T: ParamType>(values: &mut dyn Iterator<Item = Value>, name: &str) -> Result<T> {
    values.next().and_then(T::from_value).ok_or_else(|| {
        let wanted = std::any::type_name::<T>();
        Error::invalid(format_args!(
            "the value of the parameter {name} does not fit a {wanted}"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capacities_round_up_to_the_nearest_power_of_two() {
        assert_eq!(Capacity::round(0, 48).unwrap().get(), 64);
        for requested in 1..5000 {
            let rounded = Capacity::round(requested, 48).unwrap().get();
            assert!(rounded.is_power_of_two() && rounded >= requested && rounded / 2 < requested);
        }
    }

    #[test]
    fn a_capacity_that_would_overflow_is_refused() {
        assert!(Capacity::round(usize::MAX, 1).is_err());
        assert!(Capacity::round((1 << 62) + 1, 1).is_err());
    }
}
