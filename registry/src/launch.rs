//! Chooses the client of the launcher that started this process.

use std::sync::Arc;

use mica_framework::JobInfo;
use mica_launch::{Client, Detection, Launcher};

use crate::{Error, Framework, Registry, Result, Verdict, log};

impl Registry {
    /// Connects to the launcher that started this process, or makes the process a job of one.
    ///
    /// It is an error to be one of several processes under a launcher that no client can reach.
    pub fn open_launcher(&self) -> Result<Box<dyn Launcher>> {
        self.start_logging();
        let (client, is_requested) = self.choose_launch_client()?;
        let launcher = client.connect(is_requested);
        let launcher = launcher.map_err(|error| Error::Launcher(Arc::new(error)))?;
        log::set_rank(launcher.rank());
        let (size, hosts) = (launcher.size(), launcher.place().nodes.node_count());
        tracing::info!(target: "mca_launch", size, hosts, "{} has joined the job", client.name);
        Ok(launcher)
    }

    /// Ranks the framework `launch` for this process, and does not connect. Also says whether the
    /// selection names the client.
    pub fn choose_launch_client(&self) -> Result<(&'static Client, bool)> {
        let mut chosen = None;
        self.select(Framework::LAUNCH, JobInfo::on_one_host(0, 1), |entrant| {
            let name = &entrant.candidate.manifest.name;
            let Some(client) = Client::all().find(|it| it.name == name) else {
                return Ok(Verdict::PassedOver(
                    "a launcher client cannot be a plugin".into(),
                ));
            };
            let verdict = verdict_on(client, entrant.is_requested);
            if matches!(verdict, Verdict::Chosen(_)) {
                chosen = Some((client, entrant.is_requested));
            }
            Ok(verdict)
        })?;
        Ok(chosen.expect("a ranking that chooses nothing is an error"))
    }
}

fn verdict_on(client: &Client, is_requested: bool) -> Verdict {
    match (client.detect)() {
        Detection::Found(evidence) => Verdict::Chosen(evidence),
        Detection::Absent(reason) => Verdict::PassedOver(reason.into()),
        Detection::Fallback if is_requested => Verdict::Chosen(String::new()),
        // Ruling out a launcher's client must not turn a job into many jobs of one.
        Detection::Fallback => match Client::all().find_map(evidence_for) {
            Some(evidence) => Verdict::PassedOver(format!("{evidence} shows a launcher")),
            None => Verdict::Chosen("no other client finds its launcher".into()),
        },
    }
}

fn evidence_for(client: &Client) -> Option<String> {
    match (client.detect)() {
        Detection::Found(evidence) => Some(evidence),
        _ => None,
    }
}
