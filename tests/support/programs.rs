//! The programs that ranks run: C compiled with `mica cc`, and functions of this test binary.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{env, fs, mem, process};

use super::{Run, mica};

/// Carries a rank's function, as its distance from [`rank_entry`]: addresses differ between
/// processes, and distances within one binary do not.
const RANK_FUNCTION: &str = "TEST_RANK_FUNCTION";

impl Run {
    /// Appends the program `tests/programs/NAME.c`.
    pub fn c(self, name: &str) -> Self {
        self.arg(c_program(name))
    }

    /// Appends a program that runs `rank`, which fails by panicking. It is this test binary, so
    /// each rank first prints "running 1 test".
    pub fn rust(self, rank: fn()) -> Self {
        let distance = (rank as usize).wrapping_sub(origin());
        self.arg("env")
            .arg(format!("{RANK_FUNCTION}={distance}"))
            .arg(env::current_exe().unwrap())
            .args(["--exact", "support::programs::rank_entry", "--ignored"])
            .args(["--nocapture", "--quiet", "--test-threads=1"])
    }
}

fn origin() -> usize {
    rank_entry as fn() as usize
}

#[test]
#[ignore = "not a test: where the ranks of `Run::rust` start"]
fn rank_entry() {
    let Ok(distance) = env::var(RANK_FUNCTION) else {
        return;
    };
    let address = origin().wrapping_add(distance.parse().unwrap());
    // SAFETY: `Run::rust` measured the distance to a `fn()` in this same binary.
    let rank = unsafe { mem::transmute::<usize, fn()>(address) };
    rank();
    process::exit(0);
}

/// The top of the repository.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .unwrap()
}

/// Compiles `tests/programs/NAME.c`, once for all tests.
pub fn c_program(name: &str) -> PathBuf {
    let source = repository().join(format!("tests/programs/{name}.c"));
    compile(name, &fs::read_to_string(source).unwrap())
}

/// Compiles a C program given as text. It may include the headers in `tests/programs`.
pub fn c_source(source: &str) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    source.hash(&mut hasher);
    compile(&format!("inline-{:x}", hasher.finish()), source)
}

fn compile(name: &str, source: &str) -> PathBuf {
    static BUILT: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    let build = || {
        let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        // Another test process may be running the old file, so the new one takes over its name.
        let draft = program.with_extension(process::id().to_string());
        let file = format!("{name}.c");
        mica()
            .file(&file, source)
            .args(["cc", "-O1", "-Wall", "-pthread", &file, "-lm", "-I"])
            .arg(repository().join("tests/programs"))
            .arg("-o")
            .arg(&draft)
            .succeeds();
        fs::rename(draft, &program).unwrap();
        program
    };
    built.entry(name.to_owned()).or_insert_with(build).clone()
}
