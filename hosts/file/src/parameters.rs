//! The parameters `mpi_file_*`.

use mica_framework::{Params, Size};
use mica_registry::Declared;

pub(crate) const PREFIX: &str = "mpi";

/// The values at a file's rank 0 hold for the file.
#[derive(Params)]
pub(crate) struct Parameters {
    /// The default of a file's hint `cb_buffer_size`. With 0 it is 512 KiB on a local file system,
    /// and 16 MiB on any other. The value at the file's rank 0 holds.
    #[param(default = "0", range = 0..=0x4000_0000, level = 4)]
    pub file_buffer_size: Size,
    /// How many ranks of each host aggregate a file's collective accesses, unless the hint
    /// `cb_nodes` gives their total. The value at the file's rank 0 holds.
    #[param(default = 4, range = 1.., level = 4)]
    pub file_aggregators_per_host: u32,
    /// The most that one read takes in when it sieves: reads short pieces together with the gaps
    /// between them. With 0 it is 256 KiB on a local file system, and 4 MiB on any other.
    #[param(default = "0", range = 0..=0x4000_0000, level = 5)]
    pub file_sieve_size: Size,
    /// Pieces of a file that lie at most this far apart are sieved or aggregated. Set it to the
    /// bytes that move in the time of one system call. With 0 it is 16 KiB on a local file system,
    /// and 512 KiB on any other.
    #[param(default = "0", range = 0..=0x4000_0000, level = 5)]
    pub file_piece_distance: Size,
    /// The most of a buffer with gaps that an independent access packs at a time.
    #[param(default = "4MiB", range = 1..=0x4000_0000, level = 5)]
    pub file_pack_size: Size,
    /// How much a file's aggregators move by messages before they share their buffers within each
    /// host. Sharing can take some hundred microseconds.
    #[param(default = "2MiB", level = 6)]
    pub file_share_after: Size,
}

mica_registry::inventory::submit!(Declared {
    prefix: PREFIX,
    declarations: Parameters::DECLARATIONS,
});
