//! Finding the components: those linked into the host, then plugin files along the search path.

pub(crate) mod elf;
mod trust;

use std::fmt;
use std::path::{Path, PathBuf};

use mica_framework::Component;

use self::trust::Owners;
use crate::environment::Environment;
use crate::{Error, Framework, Linked, Manifest, Result};

/// Where a component's code is.
#[derive(Debug, Clone)]
pub enum Location {
    /// Linked into the host, where this function gives its entry points.
    BuiltIn(fn() -> Component),
    /// Linked into the host, and opened by its own crate.
    Linked,
    /// In this plugin file.
    File(PathBuf),
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BuiltIn(_) | Self::Linked => f.write_str("built in"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

/// A file with a plugin's name that no job will load.
#[derive(Debug, Clone)]
pub struct SkippedFile {
    /// The framework in the file's name.
    pub framework: Framework,
    /// The component in the file's name.
    pub name: String,
    /// The file.
    pub path: PathBuf,
    /// Why it is skipped.
    pub reason: Skip,
}

/// Why a file is skipped.
#[derive(Debug, Clone)]
pub enum Skip {
    /// It is not a usable plugin, for this cause.
    Broken(String),
    /// A component of the same name comes first, from here.
    Shadowed(Location),
}

impl SkippedFile {
    /// What a job that asks for this file is told, if the file is broken.
    pub(crate) fn error(&self) -> Option<Error> {
        match &self.reason {
            Skip::Broken(cause) => Some(Error::BadPlugin {
                path: self.path.clone(),
                cause: cause.clone(),
            }),
            Skip::Shadowed(_) => None,
        }
    }
}

/// All that a search found.
#[derive(Debug, Default)]
pub(crate) struct Found {
    pub components: Vec<(Manifest, Location)>,
    pub skipped: Vec<SkippedFile>,
}

/// The folders that hold plugins, the one that wins first.
pub(crate) fn search_path(
    first: Vec<PathBuf>,
    component_path: &str,
    environment: &Environment,
    prefix: Option<&Path>,
) -> Vec<PathBuf> {
    // An empty entry does not stand for the working folder, as it would in PATH.
    let given = (component_path.split(':').filter(|entry| !entry.is_empty()))
        .filter_map(|entry| std::path::absolute(environment.expand_home(entry)).ok());
    let install = prefix.map(|prefix| prefix.join("lib/mica"));
    let mut folders = first;
    for folder in given.chain(environment.user_plugins()).chain(install) {
        if !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    folders
}

pub(crate) fn search(folders: &[PathBuf], prefix: Option<&Path>) -> Result<Found> {
    let mut found = Found::default();
    let builtin = mica_framework::builtins().map(|it| {
        (
            Manifest::parse(it.manifest),
            Location::BuiltIn(it.component),
        )
    });
    let linked =
        (inventory::iter::<Linked>.into_iter()).map(|it| (it.manifest(), Location::Linked));
    let clients =
        mica_launch::Client::all().map(|it| (Linked::from(it).manifest(), Location::Linked));
    for (manifest, location) in builtin.chain(linked).chain(clients) {
        let owner = "a built-in component".into();
        let manifest = manifest.map_err(|cause| Error::BadDeclaration { owner, cause })?;
        found.components.push((manifest, location));
    }
    let owners = Owners::trusted(prefix);
    for folder in folders {
        let entries = folder.read_dir().into_iter().flatten().flatten();
        let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
        paths.sort();
        for path in paths {
            found.consider(path, &owners);
        }
    }
    Ok(found)
}

impl Found {
    fn consider(&mut self, path: PathBuf, owners: &Owners) {
        let Some((framework, name)) = split_file_name(&path) else {
            return;
        };
        let is_this =
            |manifest: &Manifest| manifest.framework == framework && manifest.name == name;
        let earlier = self.components.iter().find(|(one, _)| is_this(one));
        let reason = match earlier {
            Some((_, location)) => Skip::Shadowed(location.clone()),
            None => match owners
                .check(&path)
                .and_then(|()| elf::manifest_text(&path))
                .and_then(|text| Manifest::parse(&text))
            {
                Ok(manifest) if is_this(&manifest) => {
                    return self.components.push((manifest, Location::File(path)));
                }
                Ok(other) => Skip::Broken(format!(
                    "it holds {} {}, so its name must be {}",
                    other.framework,
                    other.name,
                    other.file_name()
                )),
                Err(cause) => Skip::Broken(cause),
            },
        };
        self.skipped.push(SkippedFile {
            framework,
            name,
            path,
            reason,
        });
    }
}

/// The parts of `libmca_<framework>_<name>.so`.
fn split_file_name(path: &Path) -> Option<(Framework, String)> {
    let stem = path.file_name()?.to_str()?.strip_suffix(".so")?;
    let (framework, name) = stem.strip_prefix("libmca_")?.split_once('_')?;
    Some((Framework::from_name(framework)?, name.to_owned()))
}
