//! A launcher client that lets a test count and hold up the requests of a real one.

use std::os::fd::RawFd;
use std::sync::OnceLock;

use mica_launch::{Client, Detection, Launcher, Place, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    /// For this rank's modex record.
    Record(u32),
    /// Counted from 0.
    Barrier(u32),
}

static HOOK: OnceLock<fn(u32, Request)> = OnceLock::new();

/// Has `hook` called before each request of this process's, with its rank.
pub fn meddle(hook: fn(u32, Request)) {
    HOOK.set(hook).unwrap();
}

inventory::submit!(Client {
    name: "meddler",
    summary: "",
    priority: u32::MAX - 1,
    detect: || match HOOK.get() {
        Some(_) => Detection::Found("a hook".into()),
        None => Detection::Absent("there is no hook"),
    },
    open: |_| {
        let real = Client::all().find(|client| client.name == "pmi1").unwrap();
        Ok(Box::new(Meddler(real.connect(false)?, 0)))
    },
});

/// The real client, and how many barriers it has entered.
struct Meddler(Box<dyn Launcher>, u32);

impl Launcher for Meddler {
    fn name(&self) -> &'static str {
        self.0.name()
    }
    fn job_name(&self) -> Option<String> {
        self.0.job_name()
    }
    fn place(&self) -> &Place {
        self.0.place()
    }
    fn publish(&mut self, key: &str, value: &[u8]) -> Result<()> {
        self.0.publish(key, value)
    }
    fn fetch(&mut self, rank: u32, key: &str) -> Result<Vec<u8>> {
        if key != mica_launch::JOB_KEY {
            HOOK.wait()(self.rank(), Request::Record(rank));
        }
        self.0.fetch(rank, key)
    }
    fn begin_barrier(&mut self) -> Result<Option<RawFd>> {
        HOOK.wait()(self.rank(), Request::Barrier(self.1));
        self.1 += 1;
        self.0.begin_barrier()
    }
    fn end_barrier(&mut self) -> Result<()> {
        self.0.end_barrier()
    }
    fn abort(&mut self, code: i32, message: &str) {
        self.0.abort(code, message);
    }
    fn finalize(&mut self) -> Result<()> {
        self.0.finalize()
    }
}
