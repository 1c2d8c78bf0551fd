//! Files by which processes tell each other things behind Mica's back.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, thread};

/// Names the folder, where that is not the working directory.
pub const FOLDER: &str = "MEETING_PLACE";

fn path(name: &str) -> PathBuf {
    PathBuf::from(env::var_os(FOLDER).unwrap_or_default()).join(name)
}

pub fn post(name: &str, contents: impl AsRef<[u8]>) {
    let draft = path(&format!("{name}.{}", std::process::id()));
    fs::write(&draft, contents).unwrap();
    fs::rename(draft, path(name)).unwrap();
}

pub fn collect(name: &str) -> Vec<u8> {
    loop {
        match fs::read(path(name)) {
            Ok(contents) => return contents,
            Err(_) => thread::sleep(Duration::from_millis(5)),
        }
    }
}
