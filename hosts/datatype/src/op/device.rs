//! Predefined operations on buffers of which some are in device memory.

use mica_framework::accelerator::{Class, Number, Op};

use super::{Builtin, Kernel};
use crate::data::Data;
use crate::datatype::{Category, Scalar};
use crate::{Predefined, Result};

/// The bytes that the host combines at a time.
const HOST_PIECE: usize = 1 << 20;

/// Combines on the device that has `out`. The host does it where `out` is its own, or the device
/// lacks the numbers or the room.
#[cold]
pub(super) fn combine(kernel: Kernel, left: Data, right: Data, out: Data) -> Result<()> {
    if let Some(what) = describe(kernel.meaning())
        // SAFETY: all three are valid, and a combiner's `out` is an operand or apart from both.
        && unsafe { mica_accelerator::reduce(what, [&*left, &*right, &*out], out.size()) }?
    {
        return Ok(());
    }
    let step = HOST_PIECE - HOST_PIECE % kernel.element();
    let mut pieces = [(); 2].map(|()| vec![0; step.min(out.size())]);
    let failures = mica_accelerator::Failures::so_far();
    kernel.run_packed(left, right, out, pieces.each_mut().map(Vec::as_mut_slice));
    Ok(failures.check()?)
}

/// The operation and the element, in the accelerator's terms.
fn describe((op, element): (Builtin, Predefined)) -> Option<(Op, Number, Number)> {
    let op = match op {
        Builtin::Sum => Op::SUM,
        Builtin::Product => Op::PROD,
        Builtin::Min => Op::MIN,
        Builtin::Max => Op::MAX,
        Builtin::LogicalAnd => Op::LAND,
        Builtin::LogicalOr => Op::LOR,
        Builtin::LogicalXor => Op::LXOR,
        Builtin::BitAnd => Op::BAND,
        Builtin::BitOr => Op::BOR,
        Builtin::BitXor => Op::BXOR,
        Builtin::MinLocation => Op::MINLOC,
        Builtin::MaxLocation => Op::MAXLOC,
        Builtin::Replace | Builtin::Keep => return None,
    };
    let second = match element.category() {
        Category::Complex => Some(element.scalar()),
        _ => element.index_scalar(),
    };
    Some((
        op,
        number(element.scalar())?,
        second.map_or(Some(Number::NONE), number)?,
    ))
}

fn number(scalar: Scalar) -> Option<Number> {
    use Scalar::*;
    let class = match scalar {
        I8 | I16 | I32 | I64 | I128 => Class::SIGNED,
        U8 | U16 | U32 | U64 | U128 | Bool => Class::UNSIGNED,
        F16 | F32 | F64 | F128 => Class::FLOAT,
        LongDouble => return None,
    };
    Some(Number {
        class,
        bytes: scalar.size() as u8,
    })
}
