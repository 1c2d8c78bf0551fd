//! Forwards a plugin's `tracing` events to the host, as each has a `tracing` of its own.

use std::fmt;
use std::panic::catch_unwind;
use std::path::Path;

use abi_stable::StableAbi;
use abi_stable::std_types::RStr;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber, span};

use super::growth::Spare;

/// From least to most verbose. Across the ABI a level is its place here, from 1.
const LEVELS: [Level; 5] = [
    Level::ERROR,
    Level::WARN,
    Level::INFO,
    Level::DEBUG,
    Level::TRACE,
];

fn place(filter: LevelFilter) -> u8 {
    LEVELS.iter().filter(|&&level| level <= filter).count() as u8
}

/// The plugin's subscriber.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct Forwarder {
    most_verbose: u8,
    /// The plugin's `<framework>_<name>`. An event's own target may be any crate that it uses.
    origin: RStr<'static>,
    emit: extern "C" fn(u8, RStr<'_>, RStr<'_>),
    spare: Spare<32>,
}

impl Forwarder {
    /// Runs in the host.
    pub(super) fn new(file: &Path, filter: LevelFilter) -> Self {
        let stem = file.file_stem().unwrap_or_default().to_string_lossy();
        // A plugin is never unloaded, so its name can stay too.
        let origin: &str = stem.trim_start_matches("libmca_").to_owned().leak();
        Self {
            origin: origin.into(),
            most_verbose: place(filter),
            emit,
            spare: Spare::ZERO,
        }
    }

    /// Runs in the plugin.
    pub(super) extern "C" fn install(self) {
        // Loading a plugin twice is the only way to fail, and leaves the first forwarder at work.
        let _ = tracing::subscriber::set_global_default(self);
    }
}

/// An event's message and its other fields, on one line.
pub fn text_of(event: &Event<'_>) -> String {
    let mut words = Vec::new();
    event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
        words.push(match field.name() {
            "message" => format!("{value:?}"),
            name => format!("{name}={value:?}"),
        });
    });
    words.join(" ")
}

impl Subscriber for Forwarder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && place((*metadata.level()).into()) <= self.most_verbose
    }

    fn event(&self, event: &Event<'_>) {
        let text = text_of(event);
        let metadata = event.metadata();
        (self.emit)(
            place((*metadata.level()).into()),
            self.origin,
            text.as_str().into(),
        );
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

/// Repeats a plugin's event in the host, with the target `mca_<framework>`.
extern "C" fn emit(level: u8, origin: RStr<'_>, text: RStr<'_>) {
    // An event's target and level must be constants.
    macro_rules! emit_as {
        ($target:literal, $name:expr) => {
            match level {
                1 => tracing::error!(target: $target, "{}: {text}", $name),
                2 => tracing::warn!(target: $target, "{}: {text}", $name),
                3 => tracing::info!(target: $target, "{}: {text}", $name),
                4 => tracing::debug!(target: $target, "{}: {text}", $name),
                _ => tracing::trace!(target: $target, "{}: {text}", $name),
            }
        };
    }

    let _ = catch_unwind(|| match origin.as_str().split_once('_') {
        Some(("mtl", name)) => emit_as!("mca_mtl", name),
        Some(("av", name)) => emit_as!("mca_av", name),
        Some(("fifo", name)) => emit_as!("mca_fifo", name),
        _ => emit_as!("mca_btl", origin.as_str().trim_start_matches("btl_")),
    });
}
