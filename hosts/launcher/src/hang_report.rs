//! The report on what each rank waits for, printed at `--timeout` and on SIGUSR1.

use std::time::{Duration, Instant};

use crate::pmi_server::{PmiServer, Stage};
use crate::rank::Rank;

/// How long ranks have to answer. One that is waiting inside Mica answers at once.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

/// The state of a rank that does not answer.
pub(crate) const NOT_WAITING: &str =
    "is not waiting in Mica: it computes, is stopped, or is blocked in another call";

/// A question that has gone out to all ranks.
pub(crate) struct Inquiry {
    pub deadline: Instant,
    entries: Vec<Entry>,
}

struct Entry {
    /// The rank's answer, or until then what its silence would mean.
    state: String,
    is_awaited: bool,
}

impl Inquiry {
    pub fn begin(ranks: &[Rank], server: &PmiServer) -> Self {
        let entry = |(number, rank): (u32, &Rank)| {
            let (state, may_answer) = match server.stage(number) {
                _ if rank.pid.is_none() => ("has exited", false),
                Stage::Started => ("has not called MPI_Init", false),
                Stage::Finalized => ("has left MPI_Finalize", false),
                Stage::AtBarrier => ("waits for the others in MPI_Init or MPI_Finalize", true),
                Stage::Joined => (NOT_WAITING, true),
            };
            Entry {
                state: state.to_owned(),
                is_awaited: may_answer && rank.ask_for_state(),
            }
        };
        Self {
            deadline: Instant::now() + ANSWER_TIMEOUT,
            entries: (0..).zip(ranks).map(entry).collect(),
        }
    }

    pub fn record_answer(&mut self, rank: u32, state: String) {
        self.entries[rank as usize] = Entry {
            state,
            is_awaited: false,
        };
    }

    /// Whether every rank has answered, or has had its time.
    pub fn is_over(&self) -> bool {
        Instant::now() >= self.deadline || !self.entries.iter().any(|entry| entry.is_awaited)
    }

    /// The report, in which neighbours in the same state share a paragraph.
    pub fn report(&self) -> String {
        let mut report = String::from("mica: what each rank is doing:\n");
        let mut first = 0;
        for alike in self.entries.chunk_by(|a, b| a.state == b.state) {
            let last = first + alike.len() - 1;
            let who = match alike.len() {
                1 => format!("  rank {first}"),
                _ => format!("  each of ranks {first}-{last}"),
            };
            report += &paragraph(&who, &alike[0].state);
            first = last + 1;
        }
        report
    }
}

/// What a report says of the ranks called `who`.
pub(crate) fn paragraph(who: &str, state: &str) -> String {
    format!("{who} {}\n", state.trim_end().replace('\n', "\n      "))
}
