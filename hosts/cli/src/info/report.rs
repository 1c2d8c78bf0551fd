//! The facts that `mica info` shows, found by opening the components as a job's rank 0 would.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use mica_framework::{Job, JobInfo, Mac, Peer, PeerId, Value};
use mica_registry::{
    Candidate, Framework, Parameter, Registry, Settings, Skip, SkippedFile, Standing, Verdict,
};
use serde::{Serialize, Serializer};
use serde_json::json;

/// Its fields are the keys of `--json`.
#[derive(Serialize)]
pub struct Report {
    pub version: &'static str,
    pub abi: &'static str,
    pub prefix: String,
    pub search_path: Vec<String>,
    /// The job for which the choice was made.
    pub ranks: u32,
    pub hosts: u32,
    pub components: Vec<Component>,
    pub skipped_files: Vec<Skipped>,
    #[serde(serialize_with = "parameters_as_json")]
    pub parameters: Vec<Parameter>,
    pub warnings: Vec<String>,
    /// Why such a job could not start.
    pub error: Option<String>,
}

#[derive(Serialize)]
pub struct Component {
    pub framework: String,
    pub name: String,
    pub aliases: Vec<String>,
    pub version: String,
    pub summary: String,
    pub priority: u32,
    pub location: String,
    pub chosen: bool,
    /// What it runs on, or why it lost.
    pub verdict: String,
}

#[derive(Serialize)]
pub struct Skipped {
    pub path: String,
    pub reason: String,
}

/// A registry that knows the hosts' own parameters too.
pub fn whole_registry(settings: &Settings, prefix: &Path) -> Result<Registry> {
    let registry = Registry::new(settings, Some(prefix))?;
    registry.values_of::<mica_engine::Parameters>("mpi")?;
    mica::raw::accelerator::install(&registry)?;
    Ok(registry)
}

impl Report {
    pub fn gather(settings: &Settings, prefix: &Path, hosts: u32) -> Result<Self> {
        let registry = whole_registry(settings, prefix)?;
        let job = Arc::new(Rehearsal(JobInfo {
            size: 2 * hosts,
            hosts,
            ..JobInfo::on_one_host(0, 2)
        }));
        let mut error = registry.open_mtl(job.clone()).err();
        // This choice is for the present process, so its failure says nothing of a job.
        registry.choose_launch_client().ok();
        let host = registry.host(job);
        if error.is_none() {
            error = mica_coll::Selection::new(&registry, Some(&host)).err();
        }
        let btls = registry
            .standings(Framework::BTL, &host)
            .unwrap_or_default();
        let has_btl_sm =
            (btls.iter()).any(|it| it.name == "sm" && matches!(it.verdict, Verdict::Chosen(_)));
        let windows = mica::window::osc::Selection::new(&registry, *host.job(), has_btl_sm);
        error = error.or(windows.err());
        let mut components = Vec::new();
        for framework in Framework::all() {
            let mut standings = registry
                .standings(framework, &host)
                .unwrap_or_else(|cause| {
                    error.get_or_insert(cause);
                    Vec::new()
                });
            // A plugin that this job passes over may be the one that another job needs.
            for candidate in registry.candidates(framework) {
                if let Err(cause) = registry.load(candidate) {
                    let (name, verdict) = (
                        candidate.manifest.name.clone(),
                        Verdict::Failed(cause.to_string()),
                    );
                    standings.insert(0, Standing { name, verdict });
                }
            }
            let if_untried = match error {
                Some(_) => "the job stops at an error",
                None => "not needed: the chosen mtl does not run over btls",
            };
            let describe = |candidate| Component::new(candidate, &standings, if_untried);
            components.extend(registry.candidates(framework).map(describe));
        }
        let show = |path: &Path| path.display().to_string();
        Ok(Self {
            version: env!("CARGO_PKG_VERSION"),
            abi: mica_framework::abi::VERSION,
            prefix: show(prefix),
            search_path: registry
                .search_path()
                .iter()
                .map(|path| show(path))
                .collect(),
            ranks: host.job().size,
            hosts,
            components,
            skipped_files: registry.skipped_files().iter().map(Skipped::new).collect(),
            parameters: grouped(registry.parameters()),
            warnings: registry.warnings(),
            error: error.map(|error| error.to_string()),
        })
    }
}

/// The registry's and the hosts' parameters, then each framework's with its components'.
pub fn grouped(mut parameters: Vec<Parameter>) -> Vec<Parameter> {
    parameters.sort_by_cached_key(|one| {
        let is_its = |framework: &Framework| framework.name() == one.owner.framework;
        (
            Framework::ALL.iter().position(is_its),
            one.owner.framework.clone(),
        )
    });
    parameters
}

impl Component {
    fn new(candidate: &Candidate, standings: &[Standing], if_untried: &str) -> Self {
        let manifest = &candidate.manifest;
        let standing = standings.iter().find(|one| one.name == manifest.name);
        let verdict = standing.map(|one| &one.verdict);
        let remark = match (manifest.framework, manifest.name.as_str(), verdict) {
            (Framework::OSC, "pt2pt", Some(Verdict::PassedOver(_))) => {
                "; still a window's last resort"
            }
            _ => "",
        };
        Self {
            framework: manifest.framework.to_string(),
            name: manifest.name.clone(),
            aliases: manifest.aliases.clone(),
            version: manifest.version.clone(),
            summary: manifest.summary.clone(),
            priority: candidate.priority(),
            location: candidate.location.to_string(),
            chosen: matches!(verdict, Some(Verdict::Chosen(_))),
            verdict: verdict.map_or(if_untried.to_owned(), Verdict::to_string) + remark,
        }
    }
}

impl Skipped {
    fn new(file: &SkippedFile) -> Self {
        Self {
            path: file.path.display().to_string(),
            reason: match &file.reason {
                Skip::Broken(cause) => cause.clone(),
                Skip::Shadowed(first) => {
                    format!(
                        "another {} {} comes first ({first})",
                        file.framework, file.name
                    )
                }
            },
        }
    }
}

fn parameters_as_json<S: Serializer>(all: &[Parameter], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(all.iter().map(|one| {
        json!({
            "name": one.name,
            "framework": one.owner.framework,
            "component": one.owner.component,
            "value": match &one.value {
                Value::Bool(truth) => json!(truth),
                Value::Integer(number) => json!(number),
                Value::Text(text) => json!(text),
                Value::List(items) => json!(items),
            },
            "source": one.source.to_string(),
            "type": one.declaration.kind.to_string(),
            "default": one.declaration.default,
            "allowed": one.declaration.allowed(),
            "level": one.declaration.level,
            "help": one.declaration.help,
        })
    }))
}

/// A job that ends once its components are open, before it has peers or a secret.
struct Rehearsal(JobInfo);

impl Job for Rehearsal {
    fn info(&self) -> JobInfo {
        self.0
    }

    fn peer(&self, _: PeerId) -> mica_framework::Result<Peer> {
        Err(mica_framework::Error::unreachable(
            "`mica info` starts no ranks",
        ))
    }

    fn identify(&self, _: u64) -> Option<PeerId> {
        None
    }

    fn mac(&self, _: &[u8]) -> Mac {
        Mac::default()
    }
}
