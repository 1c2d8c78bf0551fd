//! The hints that communicators and windows take. A query returns only these, never a key that was
//! ignored or a value that is not in force (MPI 5.0, chapter 10).

use crate::Info;

/// A hint, its value until one is set, and the values that it takes.
pub(crate) struct Hint(&'static str, Option<&'static str>, fn(&str) -> bool);

const MEMORY_KINDS: Hint = Hint("mpi_memory_alloc_kinds", Some(Info::MEMORY_KINDS), |_| {
    false
});
const ASSERTED_KINDS: Hint = Hint("mpi_assert_memory_alloc_kinds", None, |kinds| {
    are_among(kinds, &Info::memory_kinds())
});
const ASSERTED_HOST_KINDS: Hint = Hint(ASSERTED_KINDS.0, None, |kinds| {
    are_among(kinds, Info::MEMORY_KINDS)
});

/// A kind may carry restrictors, as `cuda:device` does.
fn are_among(kinds: &str, known: &str) -> bool {
    let is_known = |kind: &str| {
        known
            .split(',')
            .any(|it| Some(it) == kind.split(':').next())
    };
    kinds.split(',').all(is_known)
}

/// A promise of the program's. Mica gains nothing from one, and works the same whether it is kept.
const fn assertion(key: &'static str) -> Hint {
    Hint(key, Some("false"), |value| {
        matches!(value, "true" | "false")
    })
}

pub(crate) const COMMUNICATOR: &[Hint] = &[
    assertion("mpi_assert_no_any_tag"),
    assertion("mpi_assert_no_any_source"),
    assertion("mpi_assert_exact_length"),
    assertion("mpi_assert_allow_overtaking"),
    assertion("mpi_assert_strict_persistent_collective_ordering"),
    MEMORY_KINDS,
    ASSERTED_KINDS,
];

pub(crate) const WINDOW: &[Hint] = &[
    assertion("no_locks"),
    assertion("same_size"),
    assertion("same_disp_unit"),
    Hint("accumulate_ordering", Some("rar,raw,war,waw"), |value| {
        value == "none"
            || value
                .split(',')
                .all(|it| matches!(it, "rar" | "raw" | "war" | "waw"))
    }),
    Hint("accumulate_ops", Some("same_op_no_op"), |value| {
        matches!(value, "same_op" | "same_op_no_op")
    }),
    Hint("mpi_accumulate_granularity", Some("0"), |_| false),
    MEMORY_KINDS,
    ASSERTED_HOST_KINDS,
];

impl Info {
    /// The kinds of memory that every call takes, as the hint `mpi_memory_alloc_kinds` names them.
    pub const MEMORY_KINDS: &str = "mpi,system";

    /// The kinds that communicators and files take: those, and `cuda` once the program has loaded
    /// its driver.
    pub fn memory_kinds() -> String {
        let device = mica_datatype::accelerator::loaded();
        device.map_or(Self::MEMORY_KINDS.into(), |it| {
            format!("{},{it}", Self::MEMORY_KINDS)
        })
    }

    /// Sets those of `given` that are among `hints` and have a valid value.
    pub(crate) fn accept(&mut self, hints: &[Hint], given: &Self) {
        let is_valid =
            |&(key, value): &(&str, &str)| hints.iter().any(|it| it.0 == key && it.2(value));
        given
            .iter()
            .filter(is_valid)
            .for_each(|(key, value)| self.insert(key, value));
    }

    /// The defaults of `hints`, with these values over them.
    pub(crate) fn with_defaults(&self, hints: &[Hint]) -> Self {
        let mut all = Self::new();
        let defaults = hints
            .iter()
            .filter_map(|Hint(key, default, _)| Some((key, (*default)?)));
        defaults.for_each(|(key, value)| all.insert(key, value));
        all.merge(self);
        all
    }
}
