//! Predefined reductions on a device.

use mica_framework::accelerator::{Number, Op, Reduction};
use mica_framework::{ErrorKind, Result};

use crate::copy::copy;
use crate::gpu::Gpu;
use crate::layout::{Dense, Layout, Place};

/// Stores `left[i] ∘ right[i]` in `out[i]`, for `len` packed bytes of elements that are a `value`
/// and perhaps a `second` number. It gives false, with nothing written, unless `out` is on a device
/// that has the operation and the room.
///
/// # Safety
/// All three are valid and have that many packed bytes. `out` is an operand, or overlaps neither.
pub unsafe fn reduce(
    (op, value, second): (Op, Number, Number),
    buffers @ [_, _, out]: [&dyn Layout; 3],
    len: usize,
) -> Result<bool> {
    let Place::Device(allocation) = out.place() else {
        return Ok(false);
    };
    let gpu = Gpu::of(&allocation)?;
    // A kernel takes packed elements on its own device, so other buffers get a copy there.
    let (mut addresses, mut copies) = ([0; 3], [None, None, None]);
    for (index, buffer) in buffers.into_iter().enumerate() {
        let is_here = matches!(buffer.place(), Place::Device(it) if it.device == gpu.id);
        addresses[index] = match buffer.single_run().filter(|_| is_here) {
            Some(start) => start,
            None => match gpu.scratch(len) {
                Some(scratch) => copies[index].insert(scratch).address(),
                None => return Ok(false),
            },
        };
    }
    let count = len / usize::from(value.bytes + second.bytes);
    // SAFETY: each address has `len` bytes on this device, as a buffer's own or as its copy.
    unsafe {
        for index in (0..2).filter(|&index| copies[index].is_some()) {
            copy(buffers[index], &Dense(addresses[index]), len)?;
        }
        let ([left, right, result], mut queue) = (addresses, gpu.lock());
        match queue.device.reduce(Reduction {
            left,
            right,
            out: result,
            count,
            op,
            value,
            second,
        }) {
            Err(cause) if cause.kind() == ErrorKind::Unsupported => return Ok(false),
            started => started.and(queue.device.synchronize())?,
        }
        drop(queue);
        if copies[2].is_some() {
            copy(&Dense(result), out, len)?;
        }
    }
    Ok(true)
}
