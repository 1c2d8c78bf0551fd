//! Parameters' values across the ABI.

use abi_stable::StableAbi;
use abi_stable::std_types::{RResult, RSlice, RString, RVec};

use super::edge::caught;
use crate::{Error, Params, Result, Value};

#[repr(u8)]
#[derive(StableAbi)]
pub enum RawValue {
    Bool(bool),
    Integer(i64),
    Text(RString),
    List(RVec<RString>),
}

/// A component's parameters, in the order of their declarations.
#[repr(transparent)]
#[derive(Clone, Copy, StableAbi)]
pub struct Values<'a>(RSlice<'a, RawValue>);

impl Values<'_> {
    /// In the host: lends `values` to a call of an entry point.
    pub fn with<R>(values: &[Value], call: impl FnOnce(Values<'_>) -> R) -> R {
        let convert = |value: &Value| match value {
            Value::Bool(flag) => RawValue::Bool(*flag),
            Value::Integer(number) => RawValue::Integer(*number),
            Value::Text(text) => RawValue::Text(text.as_str().into()),
            Value::List(items) => {
                RawValue::List(items.iter().map(|item| item.as_str().into()).collect())
            }
        };
        let values: Vec<_> = values.iter().map(convert).collect();
        call(Values(values.as_slice().into()))
    }

    /// In the component: runs its `open` on its parameters, and stops a panic.
    pub fn open<P: Params, R>(self, open: impl FnOnce(&P) -> Result<R>) -> RResult<R, Error> {
        let mut values = self.0.iter().map(|value| match value {
            RawValue::Bool(flag) => Value::Bool(*flag),
            RawValue::Integer(number) => Value::Integer(*number),
            RawValue::Text(text) => Value::Text(text.to_string()),
            RawValue::List(items) => Value::List(items.iter().map(RString::to_string).collect()),
        });
        caught(|| open(&P::from_values(&mut values)?)).into()
    }
}
