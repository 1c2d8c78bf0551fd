//! The environment variables that the registry reads, and the folders in which Mica's files lie.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

/// The variable in which `mica run` passes its `--mca` and `--tune` flags to the ranks.
/// `MICA_MCA_*` would not do: the flags rank above and below those.
pub(crate) const RUN_FLAGS: &str = "MICA_RUN_FLAGS";

/// A copy of the variables that concern Mica.
#[derive(Debug, Clone, Default)]
pub(crate) struct Environment(BTreeMap<String, OsString>);

impl Environment {
    pub fn of_process() -> Self {
        const PREFIXES: [&str; 5] = ["MICA_", "OMPI_MCA_", "PRTE_MCA_", "XDG_", "HOME"];
        std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value)))
            .filter(|(name, _)| PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
            .collect()
    }

    pub fn get(&self, name: &str) -> Option<Cow<'_, str>> {
        self.0.get(name).map(|value| value.to_string_lossy())
    }

    /// The variables whose names start with `prefix`: the rest of the name, and the value.
    pub fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, Cow<'a, str>)> {
        self.0.iter().filter_map(move |(name, value)| {
            Some((name.strip_prefix(prefix)?, value.to_string_lossy()))
        })
    }

    /// The user's own parameter file.
    pub fn user_file(&self) -> Option<PathBuf> {
        let config = self.base_folder("XDG_CONFIG_HOME", ".config")?;
        Some(config.join("mica/mca-params.toml"))
    }

    /// The folder of the user's own plugins.
    pub fn user_plugins(&self) -> Option<PathBuf> {
        let data = self.base_folder("XDG_DATA_HOME", ".local/share")?;
        Some(data.join("mica/plugins"))
    }

    /// Replaces a leading `~/`, which no shell has seen in a file or after a colon.
    pub fn expand_home(&self, text: &str) -> String {
        match (text.strip_prefix("~/"), self.folder("HOME")) {
            (Some(rest), Some(home)) => home.join(rest).to_string_lossy().into_owned(),
            _ => text.to_owned(),
        }
    }

    fn base_folder(&self, variable: &str, under_home: &str) -> Option<PathBuf> {
        self.folder(variable)
            .or_else(|| Some(self.folder("HOME")?.join(under_home)))
    }

    /// As the XDG specification asks, an empty or relative path counts as unset.
    fn folder(&self, variable: &str) -> Option<PathBuf> {
        let path = PathBuf::from(self.0.get(variable)?);
        path.is_absolute().then_some(path)
    }
}

impl<N: Into<String>, V: AsRef<OsStr>> FromIterator<(N, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(variables: I) -> Self {
        let owned = |(name, value): (N, V)| (name.into(), value.as_ref().to_owned());
        Self(variables.into_iter().map(owned).collect())
    }
}

/// The folder in which the user's own plugins are sought: `$XDG_DATA_HOME/mica/plugins`.
pub fn user_plugin_folder() -> Option<PathBuf> {
    Environment::of_process().user_plugins()
}

/// The install around this program: `PREFIX` for `PREFIX/bin/program`, if it holds `lib/mica`.
pub fn enclosing_prefix() -> Option<PathBuf> {
    let program = std::env::current_exe().ok()?;
    let prefix = program.ancestors().nth(2)?;
    prefix.join("lib/mica").is_dir().then(|| prefix.to_owned())
}
