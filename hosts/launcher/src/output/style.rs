//! `--output`: how the ranks' lines are labelled and where else they go.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Result, bail};

/// The value of `--output`.
#[derive(Clone, Default)]
pub(crate) struct Style {
    /// Start each line with its rank and stream.
    pub tag: bool,
    /// Start each line with the time.
    pub timestamp: bool,
    /// Send standard error where standard output goes.
    pub merge: bool,
    /// Write each rank's streams to files whose names start with this.
    pub file: Option<PathBuf>,
    /// Write to those files only.
    pub no_copy: bool,
}

impl Style {
    /// Whether this asks for more than other launchers can be asked for.
    pub fn needs_our_relay(&self) -> bool {
        self.timestamp || self.merge || self.file.is_some()
    }
}

impl FromStr for Style {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut style = Self::default();
        for word in text.split([',', ':']) {
            let (name, value) = word.split_once('=').unwrap_or((word, ""));
            match name.trim().to_lowercase().as_str() {
                "tag" => style.tag = true,
                "timestamp" => style.timestamp = true,
                "merge" | "merge-stderr-to-stdout" => style.merge = true,
                "file" if !value.is_empty() => style.file = Some(value.into()),
                "nocopy" => style.no_copy = true,
                _ => bail!(
                    "`{word}` is not known; choose from tag, timestamp, merge-stderr-to-stdout \
                     and file=NAME[:nocopy]"
                ),
            }
        }
        if style.no_copy && style.file.is_none() {
            bail!("`nocopy` goes with `file=NAME`");
        }
        Ok(style)
    }
}
