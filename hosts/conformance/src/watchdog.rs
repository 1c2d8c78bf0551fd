//! Notices a call into the component that does not return, and names it.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use crate::outcome::{Checked, Outcome, Rule, report};

/// The calls that are under way: who made each, its name, and when.
static CALLS: Mutex<Vec<(ThreadId, &str, Instant)>> = Mutex::new(Vec::new());

fn calls() -> MutexGuard<'static, Vec<(ThreadId, &'static str, Instant)>> {
    CALLS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes the call of the component's method `name`.
pub(crate) fn watched<T>(name: &'static str, call: impl FnOnce() -> T) -> T {
    let me = thread::current().id();
    calls().push((me, name, Instant::now()));
    let answer = call();
    calls().retain(|&(caller, ..)| caller != me);
    answer
}

pub(crate) fn start(patience: Duration) {
    thread::spawn(move || {
        loop {
            thread::sleep(patience / 10);
            if let Some((_, name, _)) = calls().iter().find(|call| call.2.elapsed() > patience) {
                let evidence = format!("`{name}` has not returned for {patience:?}");
                report(Some(Outcome::Broken(Rule::NoHang, evidence)));
            }
        }
    });
}

impl Rule {
    /// Calls the component's method `name`, which under this rule must succeed.
    pub(crate) fn call<T>(
        self,
        name: &'static str,
        call: impl FnOnce() -> mica_framework::Result<T>,
    ) -> Checked<T> {
        self.expect(name, watched(name, call))
    }
}
