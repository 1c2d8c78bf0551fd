//! Forwards a plugin's `tracing` events to the host, as each has a `tracing` of its own.

use std::fmt;
use std::panic::catch_unwind;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use abi_stable::StableAbi;
use abi_stable::std_types::RStr;
use slab::Slab;
use tracing::field::{Field, Visit};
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

/// Where a plugin's events go, and which of them.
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
        let _ = tracing::subscriber::set_global_default(Relay {
            host: self,
            spans: Mutex::default(),
        });
    }
}

/// An event's message and its other fields, on one line.
pub fn text_of(event: &Event<'_>) -> String {
    fields_of(|visitor| event.record(visitor))
}

fn fields_of(record: impl FnOnce(&mut dyn Visit)) -> String {
    let mut words = Vec::new();
    record(&mut |field: &Field, value: &dyn fmt::Debug| {
        words.push(match field.name() {
            "message" => format!("{value:?}"),
            name => format!("{name}={value:?}"),
        });
    });
    words.join(" ")
}

/// The plugin's subscriber. It puts the spans that an event lies in before its text.
struct Relay {
    host: Forwarder,
    spans: Mutex<Spans>,
}

#[derive(Default)]
struct Spans {
    /// Each one's text and number of handles. Its id is its key plus 1.
    open: Slab<(String, usize)>,
    entered: Vec<(ThreadId, usize)>,
}

impl Relay {
    fn spans(&self) -> MutexGuard<'_, Spans> {
        self.spans.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn key(id: &span::Id) -> usize {
    id.into_u64() as usize - 1
}

impl Subscriber for Relay {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        place((*metadata.level()).into()) <= self.host.most_verbose
    }

    fn event(&self, event: &Event<'_>) {
        let (spans, me) = (self.spans(), thread::current().id());
        let entered = spans.entered.iter().filter(|(thread, _)| *thread == me);
        let within: String = entered.map(|&(_, key)| &*spans.open[key].0).collect();
        drop(spans);
        let level = place((*event.metadata().level()).into());
        let text = within + &text_of(event);
        (self.host.emit)(level, self.host.origin, text.as_str().into());
    }

    fn new_span(&self, span: &span::Attributes<'_>) -> span::Id {
        let fields = fields_of(|visitor| span.record(visitor));
        let text = format!("{}{{{fields}}}: ", span.metadata().name());
        span::Id::from_u64(self.spans().open.insert((text, 1)) as u64 + 1)
    }

    fn enter(&self, id: &span::Id) {
        (self.spans().entered).push((thread::current().id(), key(id)));
    }

    fn exit(&self, id: &span::Id) {
        let (entered, left) = (&mut self.spans().entered, (thread::current().id(), key(id)));
        if let Some(index) = entered.iter().rposition(|&it| it == left) {
            entered.remove(index);
        }
    }

    fn clone_span(&self, id: &span::Id) -> span::Id {
        self.spans().open[key(id)].1 += 1;
        id.clone()
    }

    fn try_close(&self, id: span::Id) -> bool {
        let open = &mut self.spans().open;
        open[key(&id)].1 -= 1;
        open[key(&id)].1 == 0 && open.try_remove(key(&id)).is_some()
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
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
        Some(("layer", name)) => emit_as!("mca_layer", name),
        Some(("coll", name)) => emit_as!("mca_coll", name),
        Some(("accelerator", name)) => emit_as!("mca_accelerator", name),
        Some(("av", name)) => emit_as!("mca_av", name),
        Some(("fifo", name)) => emit_as!("mca_fifo", name),
        _ => emit_as!("mca_btl", origin.as_str().trim_start_matches("btl_")),
    });
}
