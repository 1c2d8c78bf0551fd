//! A buffer as runs of bytes, and the memory in which they lie.

use std::ops::Range;

use mica_framework::accelerator::{Allocation, Rows};

use crate::selection::{current, locate};

/// `count` runs of `len` bytes, `stride` bytes apart.
#[derive(Clone, Copy, Debug)]
pub struct Runs {
    /// The first byte.
    pub address: usize,
    /// The bytes in a run.
    pub len: usize,
    /// From one run to the next.
    pub stride: isize,
    /// The number of runs.
    pub count: usize,
}

/// Where a buffer's bytes are. Laid end to end, they are its *packed bytes*.
pub trait Layout {
    /// Gives the runs of a range of the packed bytes, in order.
    fn walk(&self, packed: Range<usize>, visit: &mut dyn FnMut(Runs));

    /// The first byte, if the packed bytes lie in memory as they are.
    fn single_run(&self) -> Option<usize>;

    /// The memory that it lies in.
    fn place(&self) -> Place;
}

/// The memory that a buffer lies in.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    /// The host's.
    Host,
    /// One device's. The allocation is that of its first byte.
    Device(Allocation),
    /// Several, as a datatype of absolute addresses can have it.
    Mixed,
}

impl Place {
    /// The place of a buffer that lies in one kind of memory, from any of its bytes.
    #[inline]
    pub fn of(address: usize) -> Self {
        locate(address).map_or(Self::Host, Self::Device)
    }

    /// The place of a buffer whose first `len` packed bytes may lie anywhere.
    pub fn of_scattered(layout: &dyn Layout, len: usize) -> Self {
        /// One page lies in one kind of memory, so its other runs need no question.
        const PAGE: usize = 4096;
        if current().is_none() {
            return Self::Host;
        }
        let (mut whole, mut page) = (None, usize::MAX);
        layout.walk(0..len, &mut |runs| {
            let last = runs
                .address
                .wrapping_add_signed(runs.stride * (runs.count as isize - 1));
            for address in [runs.address, last] {
                if std::mem::replace(&mut page, address / PAGE) != page {
                    whole = Some(match (whole, Self::of(address)) {
                        (None, place) | (Some(place @ Self::Host), Self::Host) => place,
                        (Some(Self::Device(a)), Self::Device(b)) if a.device == b.device => {
                            Self::Device(a)
                        }
                        _ => Self::Mixed,
                    });
                }
            }
        });
        whole.unwrap_or(Self::Host)
    }

    /// Whether it is the host's.
    #[inline]
    pub fn is_host(self) -> bool {
        matches!(self, Self::Host)
    }

    /// Whether the processor can touch it.
    pub fn is_host_accessible(self) -> bool {
        matches!(
            self,
            Self::Host
                | Self::Device(Allocation {
                    is_host_accessible: true,
                    ..
                })
        )
    }
}

/// Packed bytes from an address on.
#[derive(Clone, Copy)]
pub(crate) struct Dense(pub usize);

impl Layout for Dense {
    fn walk(&self, packed: Range<usize>, visit: &mut dyn FnMut(Runs)) {
        visit(Runs {
            address: self.0 + packed.start,
            len: packed.len(),
            stride: 0,
            count: 1,
        });
    }

    fn single_run(&self) -> Option<usize> {
        Some(self.0)
    }

    fn place(&self) -> Place {
        Place::of(self.0)
    }
}

/// Which way a copy goes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Way {
    Pack,
    Unpack,
}

impl Way {
    /// The copy between some runs and their packed bytes at `packed`.
    pub fn rows(
        self,
        Runs {
            address,
            len,
            stride,
            count,
        }: Runs,
        packed: usize,
    ) -> Rows {
        let (spread, packed) = ((address, stride), (packed, len as isize));
        let ((to, to_stride), (from, from_stride)) = match self {
            Self::Pack => (packed, spread),
            Self::Unpack => (spread, packed),
        };
        Rows {
            to,
            from,
            len,
            count,
            to_stride,
            from_stride,
        }
    }
}
