//! The loops that pack and unpack: they copy between scattered runs and bytes side by side.

#[cfg(target_arch = "x86_64")]
mod avx512;
mod copier;
mod portable;

pub use copier::copy_runs;
