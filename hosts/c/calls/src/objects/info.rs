//! Info objects.

use std::env;
use std::sync::{LazyLock, Mutex};

use super::{Object, kind};
use crate::arguments::Handle;
use crate::constants::{MPI_INFO_ENV, MPI_INFO_NULL};
use crate::failure::Result;
use crate::process::{self, lock};

pub struct Info(pub Mutex<mica::Info>);

impl Info {
    pub fn new(hints: mica::Info) -> Self {
        Self(Mutex::new(hints))
    }

    /// Hints from `pairs`, without those that are too long for one.
    pub fn of<'a>(pairs: impl IntoIterator<Item = (&'a str, String)>) -> Self {
        let mut hints = mica::Info::new();
        for (key, value) in pairs {
            hints.set(key, &value).ok();
        }
        Self::new(hints)
    }

    /// How this process was started (MPI 5.0, section 11.2.1).
    pub fn environment(size: Option<mica::Rank>) -> Self {
        let mut words = env::args_os().map(|word| word.to_string_lossy().into_owned());
        let system = rustix::system::uname();

        let facts = [
            ("command", words.next()),
            ("argv", words.reduce(|line, word| line + " " + &word)),
            ("maxprocs", size.map(|size| size.to_string())),
            (
                "host",
                Some(system.nodename().to_string_lossy().into_owned()),
            ),
            ("mpi_memory_alloc_kinds", Some(mica::Info::memory_kinds())),
            ("arch", Some(env::consts::ARCH.to_owned())),
            (
                "wdir",
                env::current_dir()
                    .ok()
                    .map(|path| path.display().to_string()),
            ),
        ];
        Self::of(
            facts
                .into_iter()
                .filter_map(|(key, value)| Some((key, value?))),
        )
    }
}

impl Object for Info {
    kind!(Info, "info object", Info, MPI_INFO_NULL, Info);

    fn predefined(handle: u32) -> Option<&'static Self> {
        static ENVIRONMENT: LazyLock<Info> = LazyLock::new(|| {
            Info::environment(
                process::universe()
                    .ok()
                    .map(|universe| universe.world().size()),
            )
        });
        (handle == MPI_INFO_ENV.handle()).then(|| &*ENVIRONMENT)
    }
}

impl Handle<Info> {
    /// A copy of the hints; `MPI_INFO_NULL` has none.
    pub fn hints(self) -> Result<mica::Info> {
        Ok(if self.is_null() {
            mica::Info::new()
        } else {
            lock(&self.get()?.0).clone()
        })
    }
}
