//! Mica's standard plugins, carried inside a program.
//!
//! Plugins are loaded from a *prefix*: a folder with `lib/mica` and `etc` in it. A program that
//! came alone, from `cargo install` or by being copied, has none, so it embeds the files and lays
//! them out on first use. [`Bundle::prefix`] says where.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, iter};

/// The standard plugins and `etc`.
pub static PLUGINS: Bundle = include!(concat!(env!("OUT_DIR"), "/bundle.rs"));

/// A prefix that holds the standard plugins in `lib/mica`.
pub fn prefix() -> io::Result<PathBuf> {
    PLUGINS.prefix()
}

/// The files of a prefix, as a build script embeds them.
pub struct Bundle {
    /// The version and a hash of the contents, taken at build time.
    pub name: &'static str,
    /// The bundle that this one adds to.
    pub base: Option<&'static Bundle>,
    /// Cargo's folder for the build, such as `target/release`.
    pub build_folder: &'static str,
    /// The whole prefix as the build left it, within `build_folder`.
    pub staged: &'static str,
    /// The files and links.
    pub entries: &'static [Entry],
}

/// One file or link of a [`Bundle`].
pub enum Entry {
    /// A regular file.
    File {
        /// Where it lies in the prefix.
        path: &'static str,
        /// What it holds.
        bytes: &'static [u8],
    },
    /// A symbolic link.
    Link {
        /// Where it lies in the prefix.
        path: &'static str,
        /// What it points to.
        target: &'static str,
    },
}

impl Bundle {
    /// A prefix that holds these files. It is the first of:
    ///
    /// 1. the install around the program (`PREFIX/bin/program`), if this build wrote it;
    /// 2. the build's own copy, while the program runs from cargo's folder, so that development
    ///    leaves nothing in the user's home;
    /// 3. `$XDG_DATA_HOME/mica/installs/NAME`, laid out now if it is not there.
    pub fn prefix(&self) -> io::Result<PathBuf> {
        let program = env::current_exe().unwrap_or_default();
        if let Some(around) = program.ancestors().nth(2)
            && self.is_at(around)
        {
            return Ok(around.to_owned());
        }
        if self.runs_from_build(&program) {
            return Ok(self.staged.into());
        }
        let prefix = data_folder()?.join("mica/installs").join(self.name);
        self.lay_out(&prefix).map_err(|error| {
            let message = format!(
                "cannot lay out Mica's libraries in {}: {error}; set XDG_DATA_HOME to a folder that you can write to",
                prefix.display()
            );
            io::Error::new(error.kind(), message)
        })?;
        Ok(prefix)
    }

    /// Writes the files into `prefix`, where none of them may be yet.
    pub fn write_to(&self, prefix: &Path) -> io::Result<()> {
        let bundles = iter::successors(Some(self), |bundle| bundle.base);
        for entry in bundles.flat_map(|bundle| bundle.entries) {
            match entry {
                Entry::File { path, bytes } => write_durably(&prefix.join(path), bytes)?,
                Entry::Link { path, target } => symlink(target, prefix.join(path))?,
            }
        }
        write_durably(&prefix.join(STAMP), self.name.as_bytes())
    }

    fn is_at(&self, prefix: &Path) -> bool {
        fs::read(prefix.join(STAMP)).is_ok_and(|name| name == self.name.as_bytes())
    }

    /// Documentation tests run from a temporary folder; cargo's library path gives them away.
    fn runs_from_build(&self, program: &Path) -> bool {
        let libraries = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let mut places = env::split_paths(&libraries).chain([program.to_owned()]);
        let build_folder = fs::canonicalize(self.build_folder);
        build_folder.is_ok_and(|folder| places.any(|place| place.starts_with(&folder)))
            && Path::new(self.staged).is_dir()
    }

    /// Makes `prefix` appear whole or not at all, however many ranks try at once.
    fn lay_out(&self, prefix: &Path) -> io::Result<()> {
        if self.is_at(prefix) {
            return Ok(());
        }
        let parent = prefix.parent().unwrap_or(prefix);
        fs::create_dir_all(parent)?;
        let draft = tempfile::tempdir_in(parent)?;
        self.write_to(draft.path())?;
        match fs::rename(&draft, prefix) {
            Err(_) if self.is_at(prefix) => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Err(io::Error::new(
                error.kind(),
                "the folder is damaged and should be deleted",
            )),
            renamed => renamed,
        }
    }
}

/// The file of a prefix that names the bundle which wrote it.
const STAMP: &str = "share/mica/build";

/// Syncs, as a crash must not leave a prefix that looks whole and holds empty files.
fn write_durably(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // Whatever the umask: plugins that others can write are refused.
    (fs::DirBuilder::new().recursive(true).mode(0o755)).create(path.parent().unwrap_or(path))?;
    let mode = if bytes.starts_with(b"\x7fELF") {
        0o755
    } else {
        0o644
    };
    let mut options = File::options();
    let mut file = options.write(true).create_new(true).mode(mode).open(path)?;
    file.write_all(bytes)?;
    file.sync_all()
}

/// Data and not cache: programs from `mica cc` link to the libraries there for good.
fn data_folder() -> io::Result<PathBuf> {
    env::var_os("XDG_DATA_HOME")
        .map(PathBuf::from)
        .filter(|folder| folder.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".local/share")))
        .ok_or_else(|| {
            io::Error::other("no folder for Mica's libraries: set HOME or XDG_DATA_HOME")
        })
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    static BASE: Bundle = Bundle {
        name: "base",
        base: None,
        build_folder: "",
        staged: "",
        entries: &[Entry::File {
            path: "lib/mica/plugin.so",
            bytes: b"plugin",
        }],
    };
    static WHOLE: Bundle = Bundle {
        name: "whole",
        base: Some(&BASE),
        entries: &[
            Entry::File {
                path: "lib/library.so.1",
                bytes: b"library",
            },
            Entry::Link {
                path: "lib/library.so",
                target: "library.so.1",
            },
        ],
        ..BASE
    };

    #[test]
    fn racing_ranks_all_see_one_whole_prefix() {
        let home = tempfile::tempdir().unwrap();
        let prefix = home.path().join("whole");
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    WHOLE.lay_out(&prefix).unwrap();
                    assert_eq!(fs::read(prefix.join("lib/library.so")).unwrap(), b"library");
                    assert_eq!(
                        fs::read(prefix.join("lib/mica/plugin.so")).unwrap(),
                        b"plugin"
                    );
                });
            }
        });
        assert_eq!(
            fs::read_dir(&home).unwrap().count(),
            1,
            "drafts are removed"
        );
    }

    #[test]
    fn a_prefix_that_exists_is_left_alone() {
        let home = tempfile::tempdir().unwrap();
        let prefix = home.path().join("base");
        BASE.lay_out(&prefix).unwrap();
        fs::write(prefix.join("lib/mica/plugin.so"), "edited").unwrap();
        BASE.lay_out(&prefix).unwrap();
        assert_eq!(
            fs::read(prefix.join("lib/mica/plugin.so")).unwrap(),
            b"edited"
        );
        assert!(!WHOLE.is_at(&prefix), "another build does not adopt it");
    }

    #[test]
    fn a_damaged_prefix_is_an_error_that_says_so() {
        let home = tempfile::tempdir().unwrap();
        let prefix = home.path().join("base");
        BASE.lay_out(&prefix).unwrap();
        fs::remove_file(prefix.join(STAMP)).unwrap();
        assert!(
            BASE.lay_out(&prefix)
                .unwrap_err()
                .to_string()
                .contains("damaged")
        );
    }

    #[test]
    fn a_test_uses_the_builds_own_copy() {
        assert_eq!(prefix().unwrap(), Path::new(PLUGINS.staged));
    }
}
