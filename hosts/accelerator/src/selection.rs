//! Which accelerator a process uses. None is loaded before its driver is, or the program asks.

use std::path::Path;
use std::sync::{Mutex, OnceLock, PoisonError};

use mica_framework::abi::AcceleratorModule;
use mica_framework::accelerator::Allocation;
use mica_framework::{JobInfo, Result};
use mica_registry::{Entrant, Framework, Linked, Location, Registry, Settings, Verdict};

use crate::params::Config;
use crate::watch;

mica_registry::inventory::submit! {
    Linked {
        framework: Framework::ACCELERATOR,
        name: "null",
        summary: "Takes every buffer for host memory",
        priority: 0,
        parameters: "",
    }
}

/// The accelerator that the process has opened, for good.
pub struct Open {
    pub name: String,
    pub module: AcceleratorModule,
    pub config: Config,
    /// Tells this process from the host's others, whatever namespace each is in.
    pub nonce: u64,
}

/// What it takes to open one.
struct Deferred {
    registry: Registry,
    config: Config,
    /// The drivers whose components the selection admits, and that have not been seen yet.
    libraries: Vec<String>,
}

static DEFERRED: Mutex<Option<Deferred>> = Mutex::new(None);
static OPEN: OnceLock<Open> = OnceLock::new();

/// Begins to watch for the drivers of the registry's accelerators. The first call counts.
pub fn install(registry: &Registry) -> mica_registry::Result<()> {
    let (config, mut libraries) = (registry.values_of("accelerator_base")?, Vec::new());
    rank(registry, |entrant| {
        let library = library_of(entrant);
        let reason = format!("not needed until the program loads {library}");
        libraries.push(library);
        Ok(Verdict::PassedOver(reason))
    })?;
    let mut deferred = DEFERRED.lock().unwrap_or_else(PoisonError::into_inner);
    if deferred.is_none() && !libraries.is_empty() {
        watch::arm();
        if libraries.iter().any(|it| watch::is_loaded(it)) {
            watch::raise();
        }
        let registry = registry.share();
        *deferred = Some(Deferred {
            registry,
            config,
            libraries,
        });
    }
    Ok(())
}

/// [`install`], for a process that has joined no job.
pub fn install_alone(settings: &Settings, prefix: Option<&Path>) -> mica_registry::Result<()> {
    install(&Registry::new(settings, prefix)?)
}

/// Offers the plugins to `open`, the best first. `null` is left if it takes none.
fn rank(
    registry: &Registry,
    mut open: impl FnMut(&Entrant) -> Result<Verdict>,
) -> mica_registry::Result<()> {
    let job = JobInfo::on_one_host(0, 1);
    registry.select(Framework::ACCELERATOR, job, |entrant| {
        match entrant.candidate.location {
            Location::Linked => Ok(Verdict::Chosen(String::new())),
            _ => open(&entrant),
        }
    })
}

fn library_of(entrant: &Entrant) -> String {
    let mut parameters = entrant.candidate.parameters.iter();
    let library = parameters.find(|it| it.declaration.name == "library");
    library.map(|it| it.text()).unwrap_or_default()
}

/// Opens the best accelerator whose driver the program has loaded, or else `is_asked` about.
#[cold]
fn open(is_asked: bool) {
    let mut deferred = DEFERRED.lock().unwrap_or_else(PoisonError::into_inner);
    let (
        Some(Deferred {
            registry,
            config,
            libraries,
        }),
        None,
    ) = (&mut *deferred, OPEN.get())
    else {
        return;
    };
    let seen = Vec::from_iter(libraries.extract_if(.., |it| watch::is_loaded(it)));
    if seen.is_empty() && !is_asked {
        return;
    }
    let ranked = rank(registry, |entrant| {
        let (name, is_seen) = (
            entrant.candidate.manifest.name.clone(),
            seen.contains(&library_of(entrant)),
        );
        let attempt = || entrant.component()?.open_accelerator(&entrant.values());
        let module = match (is_seen || is_asked).then(attempt) {
            Some(Ok(module)) if is_seen || module.probe().is_ok() => module,
            Some(Err(cause)) if is_seen => {
                let warning =
                    format!("accelerator {name} cannot be used, so pass no device memory: {cause}");
                tracing::warn!("{warning}");
                eprintln!("mica: {warning}");
                return Ok(Verdict::Failed(warning));
            }
            _ => return Ok(Verdict::PassedOver(String::new())),
        };
        tracing::info!("accelerator {name} is open");
        let (config, nonce) = (
            config.clone(),
            u64::from_le_bytes(mica_framework::random()?),
        );
        OPEN.get_or_init(|| Open {
            name,
            module,
            config,
            nonce,
        });
        watch::raise();
        Ok(Verdict::Chosen(String::new()))
    });
    if let Err(cause) = ranked {
        tracing::warn!("{cause}");
    }
}

/// The accelerator, if the program has loaded its driver.
#[inline]
pub fn current() -> Option<&'static Open> {
    if OPEN.get().is_none() && !watch::is_absent() {
        watch::if_changed(|| open(false));
    }
    OPEN.get()
}

/// The allocation around `address`, unless that is host memory.
#[inline]
pub fn locate(address: usize) -> Option<Allocation> {
    current()?.module.locate(address)
}

/// The name of the accelerator whose driver the program has loaded.
pub fn loaded() -> Option<&'static str> {
    current().map(|it| it.name.as_str())
}

/// The name of the accelerator that has a device here. This loads and starts its driver.
pub fn probe() -> Option<&'static str> {
    open(true);
    let usable = OPEN.get().filter(|it| it.module.probe().is_ok());
    usable.map(|it| it.name.as_str())
}
