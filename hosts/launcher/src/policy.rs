//! The values of `--map-by` and `--bind-to`.

use std::num::NonZeroU32;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail};

use crate::topology::Level;

/// The value of `--bind-to`: the group that a rank is pinned to, if any.
#[derive(Clone, Copy)]
pub(crate) struct Binding(pub Option<Level>);

impl FromStr for Binding {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        // After a colon come `overload-allowed` and `if-supported`, which always hold.
        let text = text.trim().to_lowercase();
        match text.split(':').next().unwrap_or_default() {
            "none" | "" => Ok(Self(None)),
            name => Level::named(name)
                .map(|level| Self(Some(level)))
                .context("choose none, hwthread, core, numa or package"),
        }
    }
}

/// The value of `--map-by`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mapping {
    /// The groups that ranks are dealt to. Without one, ranks fill slots in order.
    pub level: Option<Level>,
    /// `ppr:K`: ranks that go to a group before the next gets any.
    pub ranks_each: Option<NonZeroU32>,
    /// `PE=n`: cores for each rank.
    pub cores_each: Option<NonZeroU32>,
    /// `hwtcpus`: threads count as cores.
    pub counts_threads: bool,
}

impl FromStr for Mapping {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let count = |text: &str| {
            text.parse()
                .map_err(|_| anyhow!("`{text}` is no count above 0"))
        };
        let text = text.trim().to_lowercase();
        let mut words = text.split([':', ',']);
        let mut mapping = Self::default();
        while let Some(word) = words.next() {
            match (word, word.strip_prefix("pe=")) {
                (_, Some(cores)) => mapping.cores_each = Some(count(cores)?),
                ("ppr", _) => mapping.ranks_each = Some(count(words.next().unwrap_or_default())?),
                ("hwtcpus", _) => mapping.counts_threads = true,
                ("" | "slot" | "oversubscribe" | "span", _) => {}
                _ => match Level::named(word) {
                    Some(level) => mapping.level = Some(level),
                    None => bail!(
                        "`{word}` is not known; choose slot, hwthread, core, numa, package, node \
                         or ppr:K:node, and add :PE=n or :oversubscribe"
                    ),
                },
            }
        }
        if mapping.ranks_each.is_some() && mapping.level.is_none() {
            bail!("say what has that many ranks, as in ppr:2:node");
        }
        Ok(mapping)
    }
}
