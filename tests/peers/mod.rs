//! The peer table and the modex.

mod endpoints;
mod files;
mod jobs;
pub mod launcher;
pub mod modex;
