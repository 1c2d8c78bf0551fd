//! The parameters of the built-in components: every limit between two algorithms, and the names by
//! which an algorithm is forced.
//!
//! A name starts with its collective, if it has only one; `mica bench` finds them by that.

use mica_framework::params::{Params as Declared, next_value};
use mica_framework::{Error, Params, Size, Value};

/// Declares a collective's algorithms, and the parameter that forces one.
macro_rules! algorithms {
    ($($type:ident, $collective:literal: $($variant:ident = $name:literal),+;)*) => {$(
        #[doc = concat!("The choice of the ", $collective, " algorithm.")]
        #[derive(Clone, Copy, PartialEq)]
        pub enum $type {
            Auto,
            $($variant,)+
        }

        impl Declared for $type {
            const DECLARATIONS: &'static str = concat!(
                "[[param]]\nname = '", $collective, "_algorithm'\ntype = 'text'\nlevel = 5\n",
                "default = 'auto'\nchoices = ['auto'", $(", '", $name, "'",)+ "]\n",
                "help = 'Forces the ", $collective, " algorithm wherever it can serve.'\n",
            );

            fn from_values(values: &mut dyn Iterator<Item = Value>) -> Result<Self, Error> {
                Ok(match next_value::<String>(values, $collective)?.as_str() {
                    $($name => Self::$variant,)+
                    _ => Self::Auto,
                })
            }
        }
    )*};
}

algorithms! {
    Barrier, "barrier": Linear = "linear", Dissemination = "dissemination";
    Bcast, "bcast": Linear = "linear", Binomial = "binomial", Knomial = "knomial",
        BinaryTree = "binary_tree", Chain = "chain";
    Reduce, "reduce": Linear = "linear", Binomial = "binomial";
    Allreduce, "allreduce": ReduceBcast = "reduce_bcast", RecursiveDoubling = "recursive_doubling",
        Direct = "direct", Ring = "ring", Rabenseifner = "rabenseifner";
    ReduceScatter, "reduce_scatter": Direct = "direct", Nonoverlapping = "nonoverlapping";
    Scan, "scan": RecursiveDoubling = "recursive_doubling", Chain = "chain";
    Gather, "gather": Linear = "linear", Binomial = "binomial";
    Scatter, "scatter": Linear = "linear", Binomial = "binomial";
    Allgather, "allgather": Direct = "direct", Bruck = "bruck", Ring = "ring";
    Alltoall, "alltoall": Linear = "linear", Pairwise = "pairwise", Bruck = "bruck";
}

/// The parameters of coll `tuned`.
#[derive(Params)]
pub struct Tuned {
    #[param(flatten)]
    pub barrier: Barrier,

    #[param(flatten)]
    pub bcast: Bcast,
    /// Longest broadcast that takes a k-nomial tree of radix 4, which is wider and shallower than
    /// the binomial one.
    #[param(default = "2KiB", level = 5)]
    pub bcast_knomial_limit: Size,
    /// Longest broadcast that takes a binomial tree. A longer one is pipelined.
    #[param(default = "512KiB", level = 5)]
    pub bcast_binomial_limit: Size,
    /// Size of the pieces of a pipelined broadcast.
    #[param(default = "128KiB", range = 1024..=0x4000_0000, level = 5)]
    pub bcast_piece_size: Size,
    /// From this many pieces for each rank, a broadcast takes a chain in place of a binary tree.
    #[param(default = 2, level = 5)]
    pub bcast_chain_pieces: u32,

    #[param(flatten)]
    pub reduce: Reduce,
    /// Longest reduce that oversubscribed ranks send straight to the root.
    #[param(default = "8KiB", level = 5)]
    pub reduce_linear_limit: Size,
    /// Size of the pieces of a long reduce. Two operands and their result should fit the L2 cache.
    #[param(default = "256KiB", range = 1024..=0x4000_0000, level = 5)]
    pub reduce_piece_size: Size,

    #[param(flatten)]
    pub allreduce: Allreduce,
    /// Longest allreduce that uses recursive doubling.
    #[param(default = "8KiB", level = 5)]
    pub allreduce_recursive_doubling_limit: Size,
    /// Below this many bytes for each rank, oversubscribed ranks reduce and then broadcast.
    #[param(default = "32KiB", level = 5)]
    pub allreduce_reduce_bcast_limit: Size,
    /// Most ranks that exchange the shares of a long allreduce directly. More use Rabenseifner's
    /// algorithm.
    #[param(default = 16, level = 5)]
    pub allreduce_direct_ranks: usize,
    /// Size of the pieces of a long allreduce.
    #[param(default = "1MiB", range = 1024..=0x4000_0000, level = 5)]
    pub allreduce_piece_size: Size,

    #[param(flatten)]
    pub reduce_scatter: ReduceScatter,
    /// Most ranks that send each other the blocks of a reduce-scatter directly, however short.
    #[param(default = 8, level = 5)]
    pub reduce_scatter_direct_ranks: usize,
    /// Longest block, on average, for which more ranks reduce and then scatter.
    #[param(default = "512", level = 5)]
    pub reduce_scatter_nonoverlapping_limit: Size,
    /// Most that a rank receives for one piece of a reduce-scatter, from all others together.
    #[param(default = "1MiB", range = 1024..=0x4000_0000, level = 5)]
    pub reduce_scatter_piece_size: Size,

    #[param(flatten)]
    pub scan: Scan,
    /// Size of the pieces of a scan. With a piece for each rank, they go through a chain.
    #[param(default = "64KiB", range = 1024..=0x4000_0000, level = 5)]
    pub scan_piece_size: Size,
    /// Bytes in one piece of a reduction that coll `sm` has passed on, as it does with device memory.
    #[param(default = "64MiB", range = 64..=0x100_0000_0000, level = 5)]
    pub device_piece_size: Size,

    #[param(flatten)]
    pub gather: Gather,
    /// Most ranks that send the root their blocks directly, however short.
    #[param(default = 8, level = 5)]
    pub gather_linear_ranks: usize,
    /// Longest block that more ranks gather through a binomial tree.
    #[param(default = "2KiB", level = 5)]
    pub gather_binomial_limit: Size,

    #[param(flatten)]
    pub scatter: Scatter,
    /// Most ranks to which the root sends their blocks directly, however short.
    #[param(default = 8, level = 5)]
    pub scatter_linear_ranks: usize,
    /// Longest block that is scattered to more ranks through a binomial tree.
    #[param(default = "2KiB", level = 5)]
    pub scatter_binomial_limit: Size,

    #[param(flatten)]
    pub allgather: Allgather,
    /// Most ranks of which each sends its block to all others.
    #[param(default = 4, level = 5)]
    pub allgather_direct_ranks: usize,
    /// The same, if they are oversubscribed.
    #[param(default = 32, level = 5)]
    pub allgather_oversubscribed_direct_ranks: usize,
    /// Longest block, on average, for which more ranks use Bruck's algorithm in place of a ring.
    #[param(default = "4KiB", level = 5)]
    pub allgather_bruck_limit: Size,

    #[param(flatten)]
    pub alltoall: Alltoall,
    /// Most ranks that send each block in a message of its own, however short.
    #[param(default = 16, level = 5)]
    pub alltoall_linear_ranks: usize,
    /// The same, if they are oversubscribed.
    #[param(default = 64, level = 5)]
    pub alltoall_oversubscribed_linear_ranks: usize,
    /// Longest block for which more ranks use Bruck's algorithm.
    #[param(default = "256", level = 5)]
    pub alltoall_bruck_limit: Size,
    /// Size of the pieces in which blocks are swapped in place.
    #[param(default = "512KiB", range = 1024..=0x4000_0000, level = 6)]
    pub alltoall_piece_size: Size,

    /// How many peers a rank has messages under way with, where it deals with each directly.
    #[param(default = 32, range = 1..=0x4000_0000, level = 6)]
    pub max_peers: usize,
}

/// The parameters of coll `han`.
#[derive(Params)]
pub struct Han {
    /// Size of the pieces of a long reduce, which pass the two levels in a pipeline.
    #[param(default = "256KiB", range = 1024..=0x4000_0000, level = 5)]
    pub reduce_piece_size: Size,
    /// Size of the pieces of a long allreduce.
    #[param(default = "512KiB", range = 1024..=0x4000_0000, level = 5)]
    pub allreduce_piece_size: Size,
    /// Longest block that is gathered through the hosts' leaders.
    #[param(default = "2KiB", level = 5)]
    pub gather_limit: Size,
    /// Longest block that is scattered through the hosts' leaders.
    #[param(default = "2KiB", level = 5)]
    pub scatter_limit: Size,
    /// Longest block that an allgather passes through the hosts' leaders.
    #[param(default = "32KiB", level = 5)]
    pub allgather_limit: Size,
}

/// The parameters of coll `sm`.
#[derive(Params)]
pub struct Sm {
    /// Calls that go by messages before a communicator sets up its segment. A broadcast or a
    /// reduction counts once more for each 4 KiB.
    #[param(default = 16, level = 6)]
    pub setup_after: u64,
    /// Most segments that a process has at a time. Persistent collectives get up to half of them.
    #[param(default = 32, level = 6)]
    pub max_segments: usize,
    /// Most ranks that share a segment.
    #[param(default = 512, level = 6)]
    pub max_ranks: usize,
    /// Size of a buffer. A rank has four in each segment; three if the ranks are two, or oversubscribed.
    #[param(default = "1MiB", range = 4096..=0x400_0000, level = 6)]
    pub buffer_size: Size,
    /// How often a blocking call looks at a flag before it also makes progress on messages. Other
    /// calls look a fifth as often, as they start.
    #[param(default = 100, level = 6)]
    pub spin_count: u32,
    /// Size of the pieces of a long broadcast or reduction. Oversubscribed ranks take 512 KiB,
    /// or a whole buffer if that is less.
    #[param(default = "128KiB", range = 1024..=0x400_0000, level = 5)]
    pub piece_size: Size,
    /// Most ranks of which each reads the flags of all, in a barrier or an allreduce. More go through
    /// rank 0, unless they are oversubscribed, and send the blocks of their neighbours as messages.
    #[param(default = 32, level = 5)]
    pub direct_ranks: usize,
    /// Longest broadcast between two ranks. A longer one goes by messages.
    #[param(default = "256KiB", level = 5)]
    pub bcast_pair_limit: Size,
    /// Most that the root of a reduce reads of the others' inputs. Beyond it each rank combines a
    /// share, unless the ranks are two or oversubscribed.
    #[param(default = "32KiB", level = 5)]
    pub reduce_direct_limit: Size,
    /// Most that a rank reads of the others' inputs in an allreduce. Beyond it each combines a share.
    #[param(default = "32KiB", level = 5)]
    pub allreduce_direct_limit: Size,
    /// Most that the last of more than two ranks reads in a scan. A longer scan goes by messages.
    #[param(default = "32KiB", range = 0..=65536, level = 5)]
    pub scan_direct_limit: Size,
    /// Most that a rank puts in the segment for a gather. More goes by messages.
    #[param(default = "1MiB", level = 5)]
    pub gather_limit: Size,
    /// Most that the root puts in the segment for a scatter. More goes by messages.
    #[param(default = "1MiB", level = 5)]
    pub scatter_limit: Size,
    /// Most that a rank puts in the segment for an allgather. More goes by messages.
    #[param(default = "1MiB", level = 5)]
    pub allgather_limit: Size,
    /// Most that a rank puts in the segment for an all-to-all. More goes by messages.
    #[param(default = "1MiB", level = 5)]
    pub alltoall_limit: Size,
    /// Most that a rank puts in the segment for a neighbourhood collective. More goes by messages.
    #[param(default = "1MiB", level = 6)]
    pub neighbor_limit: Size,
}
