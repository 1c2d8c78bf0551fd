//! The variables that put a prebuilt program on Mica's C libraries.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// The loader module of `hosts/c/redirect`, below the prefix.
pub(crate) const MODULE: &str = "lib/libmica_redirect.so";

/// Valgrind's suppressions for that module, below the prefix.
const SUPPRESSIONS: &str = "share/mica/valgrind.supp";

/// The glibc tunable that reserves static thread-local storage.
///
/// With an audit module, glibc sizes static thread-local storage before it has seen a program's
/// libraries, and an allocator such as jemalloc no longer fits. Much more than this would not fit
/// the smallest thread stacks, from which it is taken. For a sanitizer that needs more, the module
/// changes the first digit, so the leading zeros matter.
const SPARE_TLS: &str = "glibc.rtld.optional_static_tls=0x002000";

/// The variables that make a process, and whatever it starts, load the libraries of `prefix` in
/// place of any other MPI.
pub fn redirect(prefix: &Path) -> Result<[(OsString, OsString); 3]> {
    let inherited = env::var_os("LD_AUDIT").unwrap_or_default();
    let is_foreign = |module: &PathBuf| !module.as_os_str().is_empty() && !module.ends_with(MODULE);
    let others = env::split_paths(&inherited).filter(is_foreign);
    let modules = env::join_paths([prefix.join(MODULE)].into_iter().chain(others));
    let modules = modules.with_context(|| {
        format!(
            "the loader cannot use {}; install Mica under a path without `:`",
            prefix.display()
        )
    })?;
    // Of two settings the later one counts, so the user's still does.
    let mut tunables = OsString::from(SPARE_TLS);
    if let Some(own) = env::var_os("GLIBC_TUNABLES") {
        tunables.extend([":".into(), own]);
    }
    Ok([
        ("LD_AUDIT".into(), modules),
        ("GLIBC_TUNABLES".into(), tunables),
        ("VALGRIND_OPTS".into(), valgrind_options(prefix)),
    ])
}

/// Keeps Valgrind from reporting what the loader module causes, ahead of the user's own options.
fn valgrind_options(prefix: &Path) -> OsString {
    let file = prefix.join(SUPPRESSIONS);
    // Valgrind splits the variable at spaces, and does not start if the file is absent.
    let has_space = file.to_string_lossy().contains(char::is_whitespace);
    let mut options = match has_space || !file.is_file() {
        true => OsString::from("--run-libc-freeres=no"),
        false => ["--suppressions=".as_ref(), file.as_os_str()]
            .into_iter()
            .collect(),
    };
    if let Some(own) = env::var_os("VALGRIND_OPTS") {
        options.extend([" ".into(), own]);
    }
    options
}
