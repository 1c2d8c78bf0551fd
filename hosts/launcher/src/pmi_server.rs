//! The launcher's side of PMI-1, without I/O: requests go in and answers come out.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use mica_launch::pmi1::wire::{Line, MAPPING_KEY};

use crate::outcome::Fault;

/// How far a rank has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// It has not spoken yet, and may be no MPI program at all.
    Started,
    Joined,
    AtBarrier,
    Finalized,
}

/// What follows from a request.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    /// A line for the rank that asked.
    Reply(String),
    /// A line for every rank.
    Broadcast(&'static str),
    /// Nothing yet.
    Wait,
    /// The end of the job.
    Fail(Fault),
}

pub(crate) struct PmiServer {
    /// Tells the job from others, also on other hosts.
    name: u64,
    table: HashMap<String, String>,
    stages: Vec<Stage>,
    app_numbers: Vec<usize>,
    universe_size: u32,
    at_barrier: usize,
}

impl PmiServer {
    /// A server for as many ranks as there are `app_numbers`.
    pub fn new(app_numbers: Vec<usize>, universe_size: u32) -> Self {
        let mapping = format!("(vector,(0,1,{}))", app_numbers.len());
        Self {
            name: RandomState::new().hash_one(std::process::id()),
            table: HashMap::from([(MAPPING_KEY.to_owned(), mapping)]),
            stages: vec![Stage::Started; app_numbers.len()],
            app_numbers,
            universe_size,
            at_barrier: 0,
        }
    }

    pub fn stage(&self, rank: u32) -> Stage {
        self.stages[rank as usize]
    }

    /// Whether some ranks wait for the others.
    pub fn has_open_barrier(&self) -> bool {
        self.at_barrier > 0
    }

    pub fn answer(&mut self, rank: u32, request: &[u8]) -> Answer {
        let answer = Line::parse(request).and_then(|line| self.serve(rank as usize, &line));
        answer.unwrap_or_else(|| {
            let start = request[..request.len().min(24)].trim_ascii().escape_ascii();
            Answer::Fail(Fault::BadRequest(format!("`{start}`")))
        })
    }

    fn serve(&mut self, rank: usize, request: &Line) -> Option<Answer> {
        let stage = &mut self.stages[rank];
        let reply = match request.command() {
            // A wrapper script may run one MPI program after another.
            "init" if matches!(stage, Stage::Started | Stage::Finalized) => {
                *stage = Stage::Joined;
                let code = if request.number("pmi_version") == Some(1) {
                    0
                } else {
                    -1
                };
                format!("response_to_init pmi_version=1 pmi_subversion=1 rc={code}")
            }
            "init" => return Some(Answer::Fail(Fault::NotFinalized)),
            "get_maxes" => "maxes kvsname_max=256 keylen_max=64 vallen_max=1024 rc=0".to_owned(),
            "get_my_kvsname" => format!("my_kvsname kvsname=mica{:x} rc=0", self.name),
            "get_appnum" => format!("appnum appnum={} rc=0", self.app_numbers[rank]),
            "get_universe_size" => format!("universe_size size={} rc=0", self.universe_size),
            "put" => {
                let (key, value) = (request.field("key")?, request.field("value")?);
                self.table.insert(key.to_owned(), value.to_owned());
                "put_result rc=0".to_owned()
            }
            "get" => match self.table.get(request.field("key")?) {
                Some(value) => format!("get_result rc=0 value={value}"),
                None => "get_result rc=-1 msg=key_not_found".to_owned(),
            },
            "barrier_in" if *stage == Stage::Joined => return Some(self.enter_barrier(rank)),
            "finalize" if *stage == Stage::Joined => {
                *stage = Stage::Finalized;
                "finalize_ack rc=0".to_owned()
            }
            "abort" => {
                let code = request.number("exitcode").unwrap_or(1);
                return Some(Answer::Fail(Fault::Aborted(code)));
            }
            _ => return None,
        };
        Some(Answer::Reply(format!("cmd={reply}\n")))
    }

    fn enter_barrier(&mut self, rank: usize) -> Answer {
        self.stages[rank] = Stage::AtBarrier;
        self.at_barrier += 1;
        if self.at_barrier < self.stages.len() {
            return Answer::Wait;
        }
        self.at_barrier = 0;
        self.stages.fill(Stage::Joined);
        Answer::Broadcast("cmd=barrier_out rc=0\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_barrier_opens_when_every_rank_has_entered_once() {
        let mut server = PmiServer::new(vec![0, 0], 2);
        for rank in 0..2 {
            server.answer(rank, b"cmd=init pmi_version=1\n");
        }
        assert_eq!(server.answer(0, b"cmd=barrier_in\n"), Answer::Wait);
        let twice = server.answer(0, b"cmd=barrier_in\n");
        assert!(matches!(twice, Answer::Fail(Fault::BadRequest(_))));
        let last = server.answer(1, b"cmd=barrier_in\n");
        assert_eq!(last, Answer::Broadcast("cmd=barrier_out rc=0\n"));
        assert!(!server.has_open_barrier());
    }
}
