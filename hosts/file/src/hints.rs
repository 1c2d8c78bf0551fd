//! The hints that Mica obeys (MPI 5.0, section 14.2.8), under ROMIO's names where MPI has none.

use std::collections::BTreeMap;

use mica_api::{Communicator, Info, Rank, Result};
use mica_datatype::error;
use mica_engine::PeerId;
use mica_framework::Size;

use crate::parameters::{PREFIX, Parameters};

/// The largest buffer. Offsets within an aggregator's must fit in 32 bits.
const LARGEST_BUFFER: u64 = 1 << 30;

/// Whether an optimisation is used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Switch {
    #[default]
    Automatic,
    Enable,
    Disable,
}

impl Switch {
    const ALL: [(Self, &str); 3] = [
        (Self::Automatic, "automatic"),
        (Self::Enable, "enable"),
        (Self::Disable, "disable"),
    ];

    fn parse(text: &str) -> Option<Self> {
        let is_named = |(_, name): &(Self, &str)| text.trim().eq_ignore_ascii_case(name);
        Self::ALL.into_iter().find(is_named).map(|(it, _)| it)
    }

    fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}

/// A file's hints and parameters, which are the same at all its processes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Hints {
    /// `cb_buffer_size`: the bytes of the file that an aggregator handles at a time.
    pub buffer_size: u64,
    /// `cb_nodes`
    pub aggregators: usize,
    /// `romio_cb_read`
    pub aggregate_reads: Switch,
    /// `romio_cb_write`
    pub aggregate_writes: Switch,
    /// `romio_ds_read`
    pub sieve_reads: Switch,
    /// Whether the program has given `cb_buffer_size` or `cb_nodes`, and so expects aggregators.
    pub is_tuned: bool,
    /// Whether rank 0 has found the file system to be a local one.
    pub is_local: bool,
    /// `mpi_file_sieve_size`
    pub sieve_size: u64,
    /// `mpi_file_piece_distance`
    pub piece_distance: u64,
    /// `mpi_file_pack_size`
    pub pack_size: u64,
    /// `mpi_file_share_after`
    pub share_after: u64,
}

/// [`Hints`] as they travel.
pub(crate) type Words = [i64; 7];

impl Hints {
    pub fn initial(comm: &Communicator, is_local: bool) -> Result<Self> {
        let engine = comm.engine();
        let parameters = engine.registry().values_of::<Parameters>(PREFIX);
        let parameters = parameters.map_err(|cause| error!(Arg, "{cause}"))?;
        // On a local file system an access is a copy, so its buffer should stay in a core's cache.
        let or_default = |Size(given), local, other| match given {
            0 if is_local => local,
            0 => other,
            _ => given as u64,
        };
        let mut ranks_by_host = BTreeMap::<u32, u64>::new();
        for peer in comm.group().peers() {
            *ranks_by_host
                .entry(engine.node_of(PeerId(peer)))
                .or_default() += 1;
        }
        let aggregators = ranks_by_host.values();
        let aggregators = aggregators
            .map(|&ranks| ranks.min(parameters.file_aggregators_per_host.into()) as usize);
        Ok(Self {
            buffer_size: or_default(parameters.file_buffer_size, 512 << 10, 16 << 20),
            sieve_size: or_default(parameters.file_sieve_size, 256 << 10, 4 << 20),
            piece_distance: or_default(parameters.file_piece_distance, 16 << 10, 512 << 10),
            pack_size: parameters.file_pack_size.0 as u64,
            share_after: parameters.file_share_after.0 as u64,
            aggregators: aggregators.sum(),
            is_local,
            ..Self::default()
        })
    }

    /// These hints, changed as `info` asks. As MPI wants, a value that means nothing is ignored.
    pub fn with(mut self, info: &Info, ranks: Rank) -> Self {
        let number = |key| {
            info.get(key)?
                .trim()
                .parse::<u64>()
                .ok()
                .filter(|&it| it > 0)
        };
        if let Some(size) = number("cb_buffer_size") {
            self.buffer_size = size.min(LARGEST_BUFFER);
            self.is_tuned = true;
        }
        if let Some(count) = number("cb_nodes") {
            self.aggregators = count.min(ranks as u64) as usize;
            self.is_tuned = true;
        }
        let is_buffering = info.get("collective_buffering");
        let is_buffering = is_buffering.and_then(|it| it.trim().to_lowercase().parse().ok());
        if let Some(wanted) = is_buffering.filter(|&it: &bool| it != self.is_buffering()) {
            let switch = if wanted {
                Switch::Automatic
            } else {
                Switch::Disable
            };
            (self.aggregate_reads, self.aggregate_writes) = (switch, switch);
        }
        for (key, switch) in self.switches() {
            *switch = info.get(key).and_then(Switch::parse).unwrap_or(*switch);
        }
        self
    }

    fn is_buffering(self) -> bool {
        [self.aggregate_reads, self.aggregate_writes] != [Switch::Disable; 2]
    }

    fn switches(&mut self) -> [(&'static str, &mut Switch); 3] {
        [
            ("romio_cb_read", &mut self.aggregate_reads),
            ("romio_cb_write", &mut self.aggregate_writes),
            ("romio_ds_read", &mut self.sieve_reads),
        ]
    }

    pub fn to_info(mut self) -> Info {
        let mut info = Info::new();
        let mut set = |key, value: &str| info.set(key, value).expect("both are short");
        set("cb_buffer_size", &self.buffer_size.to_string());
        set("cb_nodes", &self.aggregators.to_string());
        set("collective_buffering", &self.is_buffering().to_string());
        set("mpi_memory_alloc_kinds", &Info::memory_kinds());
        for (key, switch) in self.switches() {
            set(key, switch.name());
        }
        info
    }

    pub fn to_words(self) -> Words {
        let flags = [
            self.aggregate_reads as u8,
            self.aggregate_writes as u8,
            self.sieve_reads as u8,
            self.is_tuned.into(),
            self.is_local.into(),
            0,
            0,
            0,
        ];
        [
            u64::from_le_bytes(flags),
            self.aggregators as u64,
            self.buffer_size,
            self.sieve_size,
            self.piece_distance,
            self.pack_size,
            self.share_after,
        ]
        .map(|word| word as i64)
    }

    pub fn from_words([flags, aggregators, sizes @ .., share_after]: Words) -> Self {
        let [reads, writes, sieve, is_tuned, is_local, ..] = flags.to_le_bytes();
        let switch = |byte: u8| Switch::ALL[usize::from(byte) % Switch::ALL.len()].0;
        let [buffer_size, sieve_size, piece_distance, pack_size] =
            sizes.map(|size| (size as u64).clamp(1, LARGEST_BUFFER));
        Self {
            buffer_size,
            aggregators: (aggregators as usize).max(1),
            aggregate_reads: switch(reads),
            aggregate_writes: switch(writes),
            sieve_reads: switch(sieve),
            is_tuned: is_tuned != 0,
            is_local: is_local != 0,
            sieve_size,
            piece_distance,
            pack_size,
            share_after: share_after as u64,
        }
    }
}

/// The permissions of a new file, before the umask: the hint `file_perm`, in octal.
pub(crate) fn permissions(info: &Info) -> u32 {
    let hint = info
        .get("file_perm")
        .and_then(|text| u32::from_str_radix(text.trim(), 8).ok());
    hint.filter(|&bits| bits <= 0o777).unwrap_or(0o666)
}
