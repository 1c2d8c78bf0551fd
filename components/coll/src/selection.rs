//! The components that a process has selected, with their parameters.

use mica_datatype::error;
use mica_framework::{Host, Params, coll};
use mica_registry::{Entrant, Framework, Linked, Registry, Verdict, inventory};

use crate::params::{Han, Sm, Tuned};

inventory::submit! {
    Linked {
        framework: Framework::COLL,
        name: "sm",
        summary: "Collectives of one host's ranks, through flags and buffers in shared memory",
        priority: 50,
        parameters: Sm::DECLARATIONS,
    }
}

inventory::submit! {
    Linked {
        framework: Framework::COLL,
        name: "han",
        summary: "Collectives in two levels: within each host, and between hosts",
        priority: 35,
        parameters: Han::DECLARATIONS,
    }
}

inventory::submit! {
    Linked {
        framework: Framework::COLL,
        name: "tuned",
        summary: "Collectives of any communicator, by messages",
        priority: 30,
        parameters: Tuned::DECLARATIONS,
    }
}

/// A component that may decline a call.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Component {
    Sm,
    Han,
    /// Its index in [`Selection::plugins`].
    Plugin(usize),
}

/// A plugin that is open.
pub(crate) struct Plugin {
    pub name: String,
    pub module: coll::Module,
}

/// The coll components of a process. `tuned` is always the last, as it takes every call.
pub struct Selection {
    /// Those that rank above `tuned`, by falling priority.
    pub(crate) components: Vec<Component>,
    /// The same, without plugins.
    pub(crate) built_in: Vec<Component>,
    pub(crate) plugins: Vec<Plugin>,
    /// The plugins that were tried, whether or not they opened.
    tried: Vec<String>,
    pub(crate) tuned: Tuned,
    pub(crate) han: Han,
    pub(crate) sm: Sm,
}

impl Selection {
    /// Ranks the components for the job of `host`, whose btls are open. `None` stands for processes
    /// that make no collective calls.
    pub fn new(registry: &Registry, host: Option<&Host>) -> mica_registry::Result<Self> {
        let mut selection = Self {
            components: Vec::new(),
            built_in: Vec::new(),
            plugins: Vec::new(),
            tried: Vec::new(),
            tuned: registry.params_of(Framework::COLL, "tuned")?,
            han: registry.params_of(Framework::COLL, "han")?,
            sm: registry.params_of(Framework::COLL, "sm")?,
        };
        if let Some(host) = host {
            let mut is_complete = false;
            registry.select(Framework::COLL, *host.job(), |entrant| {
                if is_complete {
                    let reason = "not needed: tuned comes first and takes every call";
                    return Ok(Verdict::PassedOver(reason.into()));
                }
                is_complete = entrant.candidate.manifest.name == "tuned";
                selection.admit(&entrant, registry, host)
            })?;
        }
        Ok(selection)
    }

    /// A byte for each plugin that was tried, which says whether it opened. If there are any, the
    /// ranks must exchange and [compare](Self::compare_plugins) them.
    pub fn opened_plugins(&self) -> Vec<u8> {
        let is_open = |name: &String| u8::from(self.plugins.iter().any(|it| it.name == *name));
        self.tried.iter().map(is_open).collect()
    }

    /// Fails if a plugin has opened at some ranks only. `all` has every rank's bytes.
    pub fn compare_plugins(&self, all: &[u8]) -> mica_datatype::Result<()> {
        for (index, name) in self.tried.iter().enumerate() {
            let rank_with = |byte| {
                all.chunks(self.tried.len())
                    .position(|it| it[index] == byte)
            };
            if let (Some(with), Some(without)) = (rank_with(1), rank_with(0)) {
                return Err(error!(
                    Other,
                    "coll {name} has opened at rank {with} but not at rank {without}, and all ranks \
                     must use the same; `mica info` on that rank's host says why, and \
                     `--mca coll ^{name}` does without it"
                ));
            }
        }
        Ok(())
    }

    /// `sm` and `han` are kept even where they cannot serve. Ranks may differ in their btls, so they
    /// must find that out together, for each communicator.
    fn admit(
        &mut self,
        entrant: &Entrant<'_>,
        registry: &Registry,
        host: &Host,
    ) -> mica_framework::Result<Verdict> {
        let serves = |whom: &str| Verdict::Chosen(whom.into());
        let idle = |reason: &str| Verdict::PassedOver(reason.into());
        let (component, verdict) = match entrant.candidate.manifest.name.as_str() {
            "sm" if has_btl_sm(registry, host) => (Component::Sm, serves("the ranks of each host")),
            "sm" => (Component::Sm, idle("not used: it needs btl sm")),
            "han" if host.job().hosts > 1 => (Component::Han, serves("ranks on several hosts")),
            "han" => (Component::Han, idle("not needed: the job is on one host")),
            "tuned" => return Ok(serves("every call that no other takes")),
            name => {
                self.tried.push(name.into());
                let module = entrant.component()?.open_coll(&entrant.values(), host)?;
                self.components.push(Component::Plugin(self.plugins.len()));
                self.plugins.push(Plugin {
                    name: name.into(),
                    module,
                });
                return Ok(serves("the calls that it offers to take"));
            }
        };
        self.components.push(component);
        self.built_in.push(component);
        Ok(verdict)
    }
}

fn has_btl_sm(registry: &Registry, host: &Host) -> bool {
    let btls = registry.standings(Framework::BTL, host).unwrap_or_default();
    (btls.iter()).any(|btl| btl.name == "sm" && matches!(btl.verdict, Verdict::Chosen(_)))
}
