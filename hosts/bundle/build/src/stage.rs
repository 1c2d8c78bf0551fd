//! The prefix that a build script assembles in its `OUT_DIR`, and the source that embeds it.

use std::fs;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::{cargo_variable, profile_folder};

/// A prefix under construction.
pub struct Stage {
    out: PathBuf,
    prefix: PathBuf,
    /// One Rust expression of type `Entry` for each file and link.
    entries: Vec<String>,
    contents: blake3::Hasher,
}

impl Stage {
    /// Starts an empty prefix in place of the last build's.
    pub fn new() -> Result<Self> {
        let out = PathBuf::from(cargo_variable("OUT_DIR")?);
        let prefix = out.join("prefix");
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        fs::create_dir(&prefix)?;
        Ok(Self {
            out,
            prefix,
            entries: Vec::new(),
            contents: blake3::Hasher::new(),
        })
    }

    /// Where the prefix lies.
    pub fn prefix(&self) -> &Path {
        &self.prefix
    }

    /// Adds `source`, a file or a whole folder, as `path`.
    pub fn add(&mut self, source: &Path, path: &Path) -> Result<()> {
        for (path, staged) in self.copy(source, path)? {
            self.entries.push(format!(
                "Entry::File {{ path: {path:?}, bytes: include_bytes!({staged:?}) }}"
            ));
        }
        Ok(())
    }

    /// Adds the files of another crate's prefix, which that crate embeds.
    pub fn inherit(&mut self, prefix: &Path) -> Result<()> {
        self.copy(prefix, Path::new("")).map(drop)
    }

    /// Adds a symbolic link at `path`.
    pub fn link(&mut self, path: &Path, target: &Path) -> Result<()> {
        symlink(target, self.prefix.join(path))?;
        let entry = format!("Entry::Link {{ path: {path:?}, target: {target:?} }}");
        self.contents.update(entry.as_bytes());
        self.entries.push(entry);
        Ok(())
    }

    /// Writes `OUT_DIR/bundle.rs`: an expression of type `Bundle`, whose `base` is as given.
    pub fn finish(self, base: &str) -> Result<()> {
        let version = cargo_variable("CARGO_PKG_VERSION")?;
        let name = format!("{version}-{}", &self.contents.finalize().to_hex()[..16]);
        let source = format!(
            "Bundle {{ name: {name:?}, base: {base}, build_folder: {:?}, staged: {:?}, entries: &[{}] }}",
            profile_folder()?,
            self.prefix,
            self.entries.join(",\n"),
        );
        Ok(fs::write(self.out.join("bundle.rs"), source)?)
    }

    /// Copies and hashes `source`. Returns each file's path in the prefix, and its full path.
    fn copy(&mut self, source: &Path, path: &Path) -> Result<Vec<(PathBuf, PathBuf)>> {
        let staged = self.prefix.join(path);
        if source.is_dir() {
            let names = fs::read_dir(source)?.map(|entry| Ok(entry?.file_name()));
            let mut names = names.collect::<Result<Vec<_>>>()?;
            names.sort();
            let mut files = Vec::new();
            for name in names {
                files.extend(self.copy(&source.join(&name), &path.join(&name))?);
            }
            return Ok(files);
        }
        let bytes = fs::read(source).with_context(|| format!("reading {}", source.display()))?;
        self.contents.update(path.as_os_str().as_encoded_bytes());
        self.contents.update(&bytes);
        // Whatever the umask: plugins that others can write are refused.
        let folder = staged.parent().unwrap_or(&self.prefix);
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o755)
            .create(folder)?;
        fs::copy(source, &staged)?;
        fs::set_permissions(
            &staged,
            fs::Permissions::from_mode(source.metadata()?.mode() & 0o755),
        )?;
        Ok(vec![(path.to_owned(), staged)])
    }
}
