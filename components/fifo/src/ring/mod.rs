//! The ring that both fifos are built on.
//!
//! The entries region holds a ring of *cells*, one cache line each, and a ring of *bulk* bytes. An
//! entry is one cell: a stamp, the header, and a payload of up to 40 bytes. A longer payload lies in
//! the bulk ring. The stamp holds the entry's number and is written last, so the reader polls the
//! next cell and a small entry crosses in one line.
//!
//! Stamps lie where no payload ever does, so nothing has to be cleared, and each side only writes to
//! the region that the other reads. The reader returns credit for each quarter of a ring, and the
//! writer reads that only when it has run out.

pub mod layout;
mod reader;
mod writer;

pub use reader::{RingReader, corrupt_after};
pub use writer::RingWriter;
