//! What a module is waiting for when the host is about to sleep.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::Duration;

use abi_stable::StableAbi;
use abi_stable::std_types::RVec;

use crate::abi::Spare;

/// Filled by every module before the host sleeps. The first of its events ends the sleep.
#[repr(C)]
#[derive(Debug, StableAbi)]
pub struct WaitSet {
    watches: RVec<Watch>,
    timeout_nanos: u64,
    polled: bool,
    spare: Spare<23>,
}

/// One descriptor in a [`WaitSet`].
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct Watch {
    /// The descriptor.
    pub fd: RawFd,
    /// Whether to wait for room to write, not for something to read.
    pub writable: bool,
    spare: Spare<3>,
}

impl Default for WaitSet {
    fn default() -> Self {
        Self {
            watches: RVec::new(),
            timeout_nanos: u64::MAX,
            polled: false,
            spare: Spare::ZERO,
        }
    }
}

impl WaitSet {
    /// Wake when `fd` can be read. A module with many descriptors gives one epoll descriptor.
    pub fn readable(&mut self, fd: impl AsFd) {
        self.watches.push(Watch {
            fd: fd.as_fd().as_raw_fd(),
            writable: false,
            spare: Spare::ZERO,
        });
    }

    /// Wake when `fd` can be written.
    pub fn writable(&mut self, fd: impl AsFd) {
        self.watches.push(Watch {
            fd: fd.as_fd().as_raw_fd(),
            writable: true,
            spare: Spare::ZERO,
        });
    }

    /// Wake after `delay` at the latest.
    pub fn within(&mut self, delay: Duration) {
        let nanos = u64::try_from(delay.as_nanos()).unwrap_or(u64::MAX);
        self.timeout_nanos = self.timeout_nanos.min(nanos);
    }

    /// Do not sleep: there is work already.
    pub fn ready(&mut self) {
        self.timeout_nanos = 0;
    }

    /// Nothing will announce this module's work, so take naps, which lengthen to 10 ms.
    pub fn poll(&mut self) {
        self.polled = true;
    }

    /// The descriptors to wait on.
    pub fn watches(&self) -> &[Watch] {
        &self.watches
    }

    /// The nearest deadline.
    pub fn timeout(&self) -> Option<Duration> {
        (self.timeout_nanos != u64::MAX).then(|| Duration::from_nanos(self.timeout_nanos))
    }

    /// Whether a module asked for naps.
    pub fn is_polled(&self) -> bool {
        self.polled
    }

    /// Empties the set for the next sleep.
    pub fn clear(&mut self) {
        self.watches.clear();
        (self.timeout_nanos, self.polled, self.spare) = (u64::MAX, false, Spare::ZERO);
    }
}
