//! The room that lets a structure gain a field without a new ABI.
//!
//! Each side writes zeros where it knows of no field. So a new field is plain data for which zero
//! means "as before", and an older side neither sees it nor disturbs it.

use std::fmt;
use std::mem::MaybeUninit;
use std::ops::Deref;

use abi_stable::StableAbi;

/// A structure that crosses as a [`Padded`], so that its own declaration shows no reserved bytes.
///
/// `#[derive(Growable)] #[growable(bytes = 64)]` fixes its size on the way across.
pub trait Growable: Copy {
    /// The words that it crosses in.
    type Room: Copy + StableAbi;
}

/// A `T` in a fixed size, with zeros in every byte that is none of its fields.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub union Padded<T: Growable> {
    pub(crate) value: T,
    pub(crate) room: T::Room,
}

impl<T: Growable> Deref for Padded<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the derive's `from`, the only constructor, writes every field that its side has.
        // The others are zero, which a field that is added must admit.
        unsafe { &self.value }
    }
}

/// Reserved bytes in a structure with private fields. A new field takes its place from their front.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct Spare<const BYTES: usize>(MaybeUninit<[u8; BYTES]>);

impl<const BYTES: usize> Spare<BYTES> {
    /// The only value that this side makes. One from a newer side may hold anything.
    pub const ZERO: Self = Self(MaybeUninit::zeroed());
}

impl<const BYTES: usize> fmt::Debug for Spare<BYTES> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("_")
    }
}

impl<const BYTES: usize> PartialEq for Spare<BYTES> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<const BYTES: usize> Eq for Spare<BYTES> {}

/// Ends a structure that crosses only by pointer, and so can get longer with no bytes reserved.
///
/// An older owner has not allocated the new fields. So they come with a flag, taken from the
/// structure's [`Spare`], and are touched only where that is set.
#[repr(C)]
#[derive(StableAbi)]
pub struct OpenEnd;
