//! The thread that fetches modex records, so that no launcher request holds up the engine.
//!
//! It starts at the first request, and ends when it has had none for a while.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::threads::{self, lock};

const IDLE_LIMIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Resolver(Arc<(Mutex<Queue>, Condvar)>);

#[derive(Default)]
struct Queue {
    ranks: VecDeque<u32>,
    /// The thread, while it takes requests.
    thread: Option<JoinHandle<()>>,
}

impl Resolver {
    /// Has `resolve`, which is the same at each call, run for `rank` in the background.
    pub fn request(&self, rank: u32, resolve: impl Fn(u32) + Send + 'static) -> io::Result<()> {
        let mut queue = lock(&self.0.0);
        if queue.thread.is_none() {
            let resolver = Self(self.0.clone());
            let work = move || std::iter::from_fn(|| resolver.next()).for_each(resolve);
            queue.thread = Some(threads::spawn("mica-modex", work)?);
        }
        queue.ranks.push_back(rank);
        drop(queue);
        self.0.1.notify_one();
        Ok(())
    }

    /// Drops the requests, and tells the thread to end.
    pub fn stop(&self) -> Option<JoinHandle<()>> {
        let queue = std::mem::take(&mut *lock(&self.0.0));
        self.0.1.notify_one();
        queue.thread
    }

    fn next(&self) -> Option<u32> {
        let is_idle = |queue: &mut Queue| queue.ranks.is_empty() && queue.thread.is_some();
        let waited = (self.0.1).wait_timeout_while(lock(&self.0.0), IDLE_LIMIT, is_idle);
        let (mut queue, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let rank = queue.ranks.pop_front();
        queue.thread.take_if(|_| rank.is_none());
        rank
    }
}
