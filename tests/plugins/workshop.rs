//! Builds plugins as their authors do: `mica plugin new`, some edits, `cargo build`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use crate::support::mica;

/// A crate's files, by their paths in it.
pub struct Draft {
    library: String,
    /// The folder of its own copy of the framework, beside the crate's.
    copy: String,
    files: BTreeMap<PathBuf, String>,
}

impl Draft {
    /// What `mica plugin new` writes.
    pub fn new(framework: &str, name: &str) -> Self {
        let written = mica()
            .args(["plugin", "new", framework, name, "crate"])
            .succeeds();
        let mut draft = Self {
            library: format!("libmca_{framework}_{name}.so"),
            copy: String::new(),
            files: BTreeMap::new(),
        };
        draft.read(&written.path("crate"), Path::new(""));
        draft
    }

    /// Gives the crate a copy of the framework to edit, in `framework`. Crates that give the same
    /// `name` share the copy, and must edit it alike.
    pub fn with_own_framework(mut self, name: &str) -> Self {
        let prefix = mica().args(["info", "--path", "prefix"]).succeeds().stdout;
        let source = Path::new(prefix.trim_end()).join("share/mica/source");
        self.read(&source.join("framework"), Path::new("framework"));
        // Cargo tells the copies apart only if they lie outside their crates' folders.
        self.copy = format!("{name}.mica");
        let copy = format!("../{}", self.copy);
        let workspace = fs::read_to_string(source.join("Cargo.toml")).unwrap();
        self.files
            .insert("framework/../Cargo.toml".into(), workspace);
        self.replace("Cargo.toml", source.to_str().unwrap(), &copy)
    }

    pub fn edit(mut self, file: &str, edit: impl FnOnce(&mut String)) -> Self {
        edit(self.files.get_mut(Path::new(file)).unwrap());
        self
    }

    pub fn edit_all(mut self, edit: impl FnMut(&mut String)) -> Self {
        self.files.values_mut().for_each(edit);
        self
    }

    #[track_caller]
    pub fn replace(self, file: &str, old: &str, new: &str) -> Self {
        assert!(
            self.files[Path::new(file)].contains(old),
            "{file} has no {old:?}"
        );
        self.edit(file, |text| *text = text.replacen(old, new, 1))
    }

    /// Adds a line at the end of the struct, trait or impl block that starts with `marker`.
    pub fn append_to(self, file: &str, marker: &str, line: &str) -> Self {
        self.edit(file, |text| {
            let start = text.find(marker).expect(marker);
            let end = start + text[start..].find("\n}\n").unwrap();
            text.insert_str(end, &format!("\n{line}"));
        })
    }

    pub fn code(&self) -> &str {
        &self.files[Path::new("src/lib.rs")]
    }

    /// Builds the plugin. All crates share their dependencies' build, and it outlasts the test run.
    pub fn build(mut self) -> PathBuf {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
        let workshop = Path::new(env!("CARGO_TARGET_TMPDIR")).join("workshop");
        let folder = workshop.join(self.library.trim_end_matches(".so"));
        self = self.edit("Cargo.toml", |text| {
            text.push_str("[profile.dev]\ndebug = false\n")
        });
        if !self.copy.is_empty() {
            self.remove_strays(&workshop.join(&self.copy), Path::new("framework"));
        }
        for (path, text) in &self.files {
            let path = match path.starts_with("framework") {
                true => workshop.join(&self.copy).join(path),
                false => folder.join(path),
            };
            if fs::read_to_string(&path).ok().as_ref() != Some(text) {
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, text).unwrap();
            }
        }
        let cargo = Command::new(env!("CARGO"))
            .args(["build", "--offline", "--quiet", "--target-dir"])
            .arg(&workshop)
            .current_dir(folder)
            .output()
            .unwrap();
        assert!(
            cargo.status.success(),
            "{}",
            String::from_utf8_lossy(&cargo.stderr)
        );
        workshop.join("debug").join(self.library)
    }

    /// Removes the files that an earlier run's copy had, and this one has not.
    fn remove_strays(&self, root: &Path, path: &Path) {
        match fs::read_dir(root.join(path)) {
            Ok(entries) => {
                entries.for_each(|it| self.remove_strays(root, &path.join(it.unwrap().file_name())))
            }
            Err(_) if self.files.contains_key(path) => {}
            Err(_) => drop(fs::remove_file(root.join(path))),
        }
    }

    fn read(&mut self, folder: &Path, path: &Path) {
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            let (source, path) = (entry.path(), path.join(entry.file_name()));
            match source.is_dir() {
                true => self.read(&source, &path),
                false => drop(self.files.insert(path, fs::read_to_string(source).unwrap())),
            }
        }
    }
}
