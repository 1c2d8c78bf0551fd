//! `--map-by` and `--bind-to`: which processors each rank of a host gets.

use std::cell::LazyCell;
use std::num::NonZeroU32;
use std::str::FromStr;

use anyhow::{Context, Result};
use mica_registry::Registry;
use rustix::thread::CpuSet;

use crate::flags::JobFlags;
use crate::policy::{Binding, Mapping};
use crate::topology::{self, Level, Processor};

/// A flag's value, or else that of the parameter which stood for it in Open MPI 4.
fn flag_or_parameter<T: FromStr<Err = anyhow::Error>>(
    flag: Option<T>,
    registry: &Registry,
    key: &str,
) -> Result<Option<T>> {
    let parse = |text: &str| {
        text.parse()
            .with_context(|| format!("{key} cannot be `{text}`"))
    };
    let parameter = || {
        registry
            .text_of(key)
            .filter(|text| !text.is_empty())
            .map(parse)
    };
    flag.map(Ok).or_else(parameter).transpose()
}

/// Where the ranks of a host go.
pub(crate) struct Placement {
    mapping: Mapping,
    binding: Option<Level>,
    /// What counts as one slot: a core or a hardware thread.
    slot: Level,
    /// Read only if needed: on a large host that takes milliseconds.
    processors: LazyCell<Vec<Processor>>,
}

impl Placement {
    pub fn new(flags: &JobFlags, registry: &Registry) -> Result<Self> {
        let mapping = flag_or_parameter(flags.map_by, registry, "rmaps_base_mapping_policy")?;
        let mut mapping = mapping.unwrap_or_default();
        mapping.cores_each = flags.cpus_per_proc.or(mapping.cores_each);
        mapping.counts_threads |= flags.use_hwthread_cpus;
        if flags.npernode.is_some() {
            (mapping.level, mapping.ranks_each) = (Some(Level::Host), flags.npernode);
        }
        let binding = flag_or_parameter(flags.bind_to, registry, "hwloc_base_binding_policy")?;
        Ok(Self::over(mapping, binding, topology::read))
    }

    fn over(mapping: Mapping, binding: Option<Binding>, read: fn() -> Vec<Processor>) -> Self {
        let slot = match mapping.counts_threads || mapping.level == Some(Level::Thread) {
            true => Level::Thread,
            false => Level::Core,
        };
        Self {
            mapping,
            // To ask for cores for each rank is to ask for binding.
            binding: binding.map_or(mapping.cores_each.and(Some(slot)), |it| it.0),
            slot,
            processors: LazyCell::new(read),
        }
    }

    /// Whether consecutive ranks go to different hosts.
    pub fn is_by_host(&self) -> bool {
        self.mapping.level == Some(Level::Host) && self.mapping.ranks_each.is_none()
    }

    /// The number of ranks that each host is to have, if the user has fixed it.
    pub fn ranks_per_host(&self) -> Option<u32> {
        let (ranks_each, level) = self.mapping.ranks_each.zip(self.mapping.level)?;
        let groups = topology::groups(&self.processors, level).len() as u32;
        Some(ranks_each.get().saturating_mul(groups))
    }

    /// The number of cores that each rank is to have, if the user has fixed it.
    pub fn cores_per_rank(&self) -> Option<u32> {
        self.mapping.cores_each.map(NonZeroU32::get)
    }

    /// The number of ranks that this host has cores for, within its quota of processor time.
    pub fn slots(&self) -> u32 {
        let cores = topology::count(self.slot);
        let quota = std::thread::available_parallelism().map_or(cores, usize::from);
        (cores.min(quota) as u32 / self.cores_per_rank().unwrap_or(1)).max(1)
    }

    /// The processors that the host's rank number `local_rank` is pinned to, if it is.
    pub fn processors_of(&self, local_rank: u32) -> Option<Vec<usize>> {
        let binding = self.binding?;
        let cores_each = self.cores_per_rank().unwrap_or(1) as usize;
        let ranks_each = self.mapping.ranks_each.map_or(1, NonZeroU32::get) as usize;
        let dealt_to = match self.mapping.level {
            Some(Level::Thread | Level::Core) if self.mapping.ranks_each.is_none() => Level::Host,
            level => level.unwrap_or(Level::Host),
        };

        let groups = topology::groups(&self.processors, dealt_to);
        let (turn, within_turn) = (
            local_rank as usize / ranks_each,
            local_rank as usize % ranks_each,
        );
        let slots = topology::groups(&groups[turn % groups.len()], self.slot);
        let earlier_ranks = turn / groups.len() * ranks_each + within_turn;
        let own_slots = slots
            .iter()
            .cycle()
            .skip(earlier_ranks * cores_each % slots.len());
        let own_groups: Vec<_> = own_slots
            .take(cores_each.min(slots.len()))
            .map(|slot| slot[0].group(binding))
            .collect();
        let processors = self.processors.iter();
        let own = processors.filter(|it| own_groups.contains(&it.group(binding)));
        Some(own.map(|it| it.number).collect())
    }
}

/// The affinity mask of these processors.
pub(crate) fn mask(processors: &[usize]) -> CpuSet {
    let mut mask = CpuSet::new();
    processors.iter().for_each(|&number| mask.set(number));
    mask
}

/// The line that `--report-bindings` prints for a rank.
pub(crate) fn describe(rank: u32, processors: Option<&[usize]>) -> String {
    let host = topology::this_host();
    match processors {
        Some(processors) => {
            format!("mica: rank {rank} on {host} is bound to processors {processors:?}")
        }
        None => format!("mica: rank {rank} on {host} is not bound"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two packages of two cores of two threads; thread `n` shares a core with thread `n + 4`.
    fn machine() -> Vec<Processor> {
        let processor = |number: usize| Processor {
            number,
            core: number % 4,
            numa: number % 4 / 2,
            package: number % 4 / 2,
        };
        (0..8).map(processor).collect()
    }

    #[test]
    fn ranks_get_the_processors_that_mpirun_would_give() {
        let cases = [
            ("slot", None, "[None, None, None]"),
            ("core", Some("core"), "[[0, 4], [1, 5], [2, 6]]"),
            ("hwthread", Some("hwthread"), "[[0], [4], [1]]"),
            ("socket", Some("CORE"), "[[0, 4], [2, 6], [1, 5]]"),
            (
                "ppr:1:numa",
                Some("numa"),
                "[[0, 1, 4, 5], [2, 3, 6, 7], [0, 1, 4, 5]]",
            ),
            ("ppr:2:package", Some("hwthread"), "[[0], [1], [2]]"),
            (
                "slot:PE=2",
                None,
                "[[0, 1, 4, 5], [2, 3, 6, 7], [0, 1, 4, 5]]",
            ),
            (
                "node:PE=2:oversubscribe",
                Some("none"),
                "[None, None, None]",
            ),
        ];
        for (mapping, binding, expected) in cases {
            let binding = binding.map(|text| text.parse().unwrap());
            let placement = Placement::over(mapping.parse().unwrap(), binding, machine);
            let got = format!("{:?}", [0, 1, 2].map(|rank| placement.processors_of(rank)));
            assert_eq!(
                got.replace("Some(", "").replace(')', ""),
                expected,
                "{mapping}"
            );
        }
    }

    #[test]
    fn mappings_that_make_no_sense_are_refused() {
        for text in ["rack", "ppr:0:node", "ppr:2", "core:PE=x"] {
            assert!(text.parse::<Mapping>().is_err(), "{text}");
        }
    }
}
