//! Whether anyone but a plugin's rightful owner could have put code into it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{Group, Uid, User};

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// The users whose files may be loaded.
pub(super) struct Owners(Vec<u32>);

impl Owners {
    /// This user, root, and those whose code runs here anyway: the owners of the program and of
    /// the install.
    pub fn trusted(install: Option<&Path>) -> Self {
        let paths = install.into_iter().chain([Path::new("/proc/self/exe")]);
        let owners = paths.filter_map(|path| Some(path.metadata().ok()?.uid()));
        Self(owners.chain([0, Uid::effective().as_raw()]).collect())
    }

    /// Checks a plugin and its folder, and the folder of every symbolic link on the way to it.
    pub fn check(&self, plugin: &Path) -> Result<(), String> {
        let mut path = plugin.to_owned();
        for _ in 0..MOST_LINKS {
            let folder = path.parent().unwrap_or(Path::new("/"));
            self.check_one(folder)?;
            match path.read_link() {
                Ok(target) => path = folder.join(target),
                Err(_) => return self.check_one(&path),
            }
        }
        Err("it leads through too many symbolic links".into())
    }

    fn check_one(&self, path: &Path) -> Result<(), String> {
        let file = path.metadata().map_err(|error| error.to_string())?;
        let (path, owner) = (path.display(), file.uid());
        if !self.0.contains(&owner) {
            return Err(format!(
                "{path} belongs to another user ({owner}); if you trust the plugin, copy it with \
                 `mica plugin install`"
            ));
        }
        if file.mode() & 0o002 != 0 || (file.mode() & 0o020 != 0 && !has_private_group(&file)) {
            return Err(format!(
                "other users can write to {path}; forbid that with `chmod go-w`"
            ));
        }
        Ok(())
    }
}

/// Whether the file's group is its owner's alone. Many systems give each user a group of the same
/// name, and let that group write by default.
fn has_private_group(file: &Metadata) -> bool {
    let user = User::from_uid(file.uid().into()).ok().flatten();
    let group = Group::from_gid(file.gid().into()).ok().flatten();
    user.zip(group).is_some_and(|(user, group)| {
        group.name == user.name && group.mem.iter().all(|member| *member == user.name)
    })
}
