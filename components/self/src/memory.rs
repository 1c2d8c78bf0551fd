//! Put, get and atomics within the process.

use std::ptr;
use std::sync::atomic::AtomicU64;

use mica_framework::btl::prelude::*;
use mica_framework::btl::{Access, Atomic, Registration, Transfer};
use mica_framework::{MemoryKind, Span};
use slab::Slab;

/// The registered memory. A key is its place here, so that no access can stray outside it.
#[derive(Default)]
pub struct Regions(Slab<(Span, Access)>);

impl Regions {
    pub fn register(&mut self, memory: Span, access: Access) -> Result<Registration> {
        if memory.kind() != MemoryKind::HOST {
            return Err(Error::unsupported("registering a device's memory"));
        }
        let key = self.0.insert((memory, access)) as u64;
        Ok(Registration { handle: key, key })
    }

    pub fn deregister(&mut self, handle: u64) {
        self.0.try_remove(handle as usize);
    }

    pub fn put(&self, transfer: &Transfer) -> Result<()> {
        let (local, remote) = self.ends(transfer, Access::Read, Access::ReadWrite)?;
        // SAFETY: both lie in memory that is registered for this access.
        unsafe { ptr::copy(local, remote, transfer.local.len()) };
        Ok(())
    }

    pub fn get(&self, transfer: &Transfer) -> Result<()> {
        let (local, remote) = self.ends(transfer, Access::ReadWrite, Access::Read)?;
        // SAFETY: both lie in memory that is registered for this access.
        unsafe { ptr::copy(remote, local, transfer.local.len()) };
        Ok(())
    }

    pub fn atomic(&self, atomic: Atomic, transfer: &Transfer) -> Result<()> {
        let (local, remote) = self.ends(transfer, Access::ReadWrite, Access::ReadWrite)?;
        if transfer.local.len() != Atomic::SIZE || !remote.addr().is_multiple_of(Atomic::SIZE) {
            return Err(Error::invalid("an atomic needs one aligned 64-bit word"));
        }
        // SAFETY: both words are registered for writing, and the remote one is aligned.
        unsafe {
            let old = atomic.apply(AtomicU64::from_ptr(remote.cast()))?;
            local.cast::<u64>().write_unaligned(old);
        }
        Ok(())
    }

    /// The local and the remote start of a transfer, if each is registered for its access.
    fn ends(
        &self,
        transfer: &Transfer,
        local: Access,
        remote: Access,
    ) -> Result<(*mut u8, *mut u8)> {
        let end = |key: u64, address: usize, access| {
            let &(span, allowed) = self.0.get(key as usize)?;
            let room = span
                .len()
                .checked_sub(address.checked_sub(span.address())?)?;
            (transfer.local.len() <= room && [access, Access::ReadWrite].contains(&allowed))
                .then(|| ptr::with_exposed_provenance_mut(address))
        };
        let local = end(transfer.handle, transfer.local.address(), local);
        let remote = end(
            transfer.remote_key,
            transfer.remote_address as usize,
            remote,
        );
        (local.zip(remote))
            .ok_or_else(|| Error::invalid("the memory is not registered for this access"))
    }
}

#[test]
fn an_access_outside_its_registration_is_refused() {
    let mut words = [5_u64, 0, 0];
    // SAFETY: the words outlive the regions.
    let span = unsafe { Span::new(words.as_mut_ptr().cast(), 24) };
    let mut regions = Regions::default();
    let mut register = |span, access| regions.register(span, access).unwrap().key;
    let all = register(span, Access::ReadWrite);
    let first = register(span.part(0, 16), Access::ReadWrite);
    let constant = register(span, Access::Read);
    let add = |remote_key, offset| {
        let transfer = Transfer {
            local: span.part(16, 8),
            handle: all,
            remote_address: span.address() as u64 + offset,
            remote_key,
            token: 0,
        };
        regions.atomic(Atomic::add(2), &transfer).is_ok()
    };
    let outcomes = [
        add(first, 16),
        add(first, 4),
        add(constant, 0),
        add(99, 0),
        add(first, 0),
    ];
    assert_eq!(
        (outcomes, words),
        ([false, false, false, false, true], [7, 0, 5])
    );
}
