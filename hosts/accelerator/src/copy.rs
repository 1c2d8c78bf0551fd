//! Copies within one process, which are over when they return.

use std::ops::Range;
use std::ptr;

use mica_framework::Result;

use crate::gpu::Gpu;
use crate::layout::{Dense, Layout, Place, Way};

/// The bytes that go at a time between two buffers that no one device reaches.
const HOST_PIECE: usize = 1 << 20;

/// Fills `into`, which is host memory, with the packed bytes from `offset` on.
///
/// # Safety
/// The buffer lies in `place`, is valid to read, and has that many packed bytes.
pub unsafe fn pack(
    layout: &dyn Layout,
    place: Place,
    offset: usize,
    into: &mut [u8],
) -> Result<()> {
    let (range, host) = (
        offset..offset + into.len(),
        into.as_mut_ptr().expose_provenance(),
    );
    // SAFETY: the slice is as long as the range.
    unsafe { with_host(Way::Pack, layout, place, range, host) }
}

/// Stores `from`, which is host memory, as the packed bytes from `offset` on.
///
/// # Safety
/// The buffer lies in `place`, is valid to write, and has that many packed bytes.
pub unsafe fn unpack(layout: &dyn Layout, place: Place, offset: usize, from: &[u8]) -> Result<()> {
    let (range, host) = (
        offset..offset + from.len(),
        from.as_ptr().expose_provenance(),
    );
    // SAFETY: the slice is as long as the range, and unpacking only reads it.
    unsafe { with_host(Way::Unpack, layout, place, range, host) }
}

/// # Safety
/// The buffer lies in `place`, and both it and as many bytes of host memory at `host` are valid.
unsafe fn with_host(
    way: Way,
    layout: &dyn Layout,
    place: Place,
    range: Range<usize>,
    mut host: usize,
) -> Result<()> {
    let by_processor = |spread: usize, packed: usize, len| {
        let (from, to) = if way == Way::Pack {
            (spread, packed)
        } else {
            (packed, spread)
        };
        // SAFETY: the calls below pass `len` bytes of host memory on both sides.
        unsafe {
            ptr::copy::<u8>(
                ptr::with_exposed_provenance(from),
                ptr::with_exposed_provenance_mut(to),
                len,
            )
        }
    };
    let Place::Device(allocation) = place else {
        let mut outcome = Ok(());
        layout.walk(range, &mut |runs| {
            for row in 0..runs.count as isize {
                let run = Dense(runs.address.wrapping_add_signed(row * runs.stride));
                match if place.is_host() { place } else { run.place() } {
                    Place::Host => by_processor(run.0, host, runs.len),
                    place => {
                        // SAFETY: the run is part of the buffer, and one run lies in one place.
                        let copied = unsafe { with_host(way, &run, place, 0..runs.len, host) };
                        outcome = outcome.clone().and(copied);
                    }
                }
                host += runs.len;
            }
        });
        return outcome;
    };
    let gpu = Gpu::of(&allocation)?;
    for start in range.clone().step_by(gpu.staging_size()) {
        let (piece, mut queue) = (start..range.end.min(start + gpu.staging_size()), gpu.lock());
        let (len, bounce) = (piece.len(), queue.bounce);
        if way == Way::Unpack {
            by_processor(bounce, host, len);
        }
        // SAFETY: the piece fits the pinned buffer, which the lock keeps for this copy.
        unsafe { queue.run(way, layout, piece, bounce) }?;
        if way == Way::Pack {
            by_processor(bounce, host, len);
        }
        host += len;
    }
    Ok(())
}

/// Copies the first `len` packed bytes of one buffer to another. Either may lie anywhere.
///
/// # Safety
/// `from` is valid to read and `to` to write, and both have that many packed bytes.
pub unsafe fn copy(from: &dyn Layout, to: &dyn Layout, len: usize) -> Result<()> {
    let (source, target) = (from.place(), to.place());
    // SAFETY: each way below pairs `len` bytes of a buffer with as many that its copier reaches.
    unsafe {
        match (source, from.single_run(), target, to.single_run()) {
            (Place::Host, Some(host), ..) => {
                return with_host(Way::Unpack, to, target, 0..len, host);
            }
            (.., Place::Host, Some(host)) => {
                return with_host(Way::Pack, from, source, 0..len, host);
            }
            (Place::Device(a), first, Place::Device(b), second) if a.device == b.device => {
                let gpu = Gpu::of(&a)?;
                match (first, second) {
                    // A kernel's threads would race where the two overlap.
                    (Some(from), Some(to)) if from.abs_diff(to) < len => {}
                    (Some(packed), _) => return gpu.lock().run(Way::Unpack, to, 0..len, packed),
                    (_, Some(packed)) => return gpu.lock().run(Way::Pack, from, 0..len, packed),
                    _ => {}
                }
                if let Some(scratch) = gpu.scratch(len) {
                    gpu.lock().run(Way::Pack, from, 0..len, scratch.address())?;
                    return gpu.lock().run(Way::Unpack, to, 0..len, scratch.address());
                }
            }
            _ => {}
        }
        let mut piece = vec![0; len.min(HOST_PIECE)];
        for offset in (0..len).step_by(HOST_PIECE) {
            let piece = &mut piece[..HOST_PIECE.min(len - offset)];
            pack(from, source, offset, piece)?;
            unpack(to, target, offset, piece)?;
        }
    }
    Ok(())
}
