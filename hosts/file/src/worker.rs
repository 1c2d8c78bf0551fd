//! The threads on which nonblocking accesses run, and how such a thread waits for messages.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

use mica_api::collective::Collective;
use mica_api::{Communicator, Result};
use mica_datatype::{error, lock};
use mica_engine::{Engine, without_signals};

/// How long a thread waits for work before it ends, so that an idle file has none.
const LINGER: Duration = Duration::from_millis(100);

type Job = Box<dyn FnOnce() + Send>;

/// Runs jobs one at a time, in order.
pub(crate) struct Worker {
    engine: Engine,
    queue: OnceLock<Arc<Queue>>,
}

#[derive(Default)]
struct Queue {
    state: Mutex<QueueState>,
    has_job: Condvar,
    unfinished: AtomicUsize,
}

#[derive(Default)]
struct QueueState {
    jobs: VecDeque<Job>,
    thread: Option<JoinHandle<()>>,
    /// Whether no further job will come.
    is_closed: bool,
}

impl Worker {
    pub fn new(engine: &Engine) -> Self {
        Self {
            engine: engine.clone(),
            queue: OnceLock::new(),
        }
    }

    /// Queues a job. The engine is notified when the job has ended.
    pub fn submit(&self, job: impl FnOnce() + Send + 'static) -> Result<()> {
        let queue = self.queue.get_or_init(Arc::default);
        let mut state = lock(&queue.state);
        if state.thread.is_none() {
            let (queue, engine) = (queue.clone(), self.engine.clone());
            let builder = thread::Builder::new().name("mica-file".into());
            let thread = without_signals(|| builder.spawn(move || queue.serve(&engine)))
                .map_err(|cause| error!(Other, "no thread could be started: {cause}"))?;
            state.thread = Some(thread);
        }
        queue.unfinished.fetch_add(1, Relaxed);
        state.jobs.push_back(Box::new(job));
        drop(state);
        queue.has_job.notify_one();
        Ok(())
    }

    /// Waits until every job has ended and has been dropped.
    #[inline]
    pub fn finish(&self) {
        if let Some(queue) = self.queue.get() {
            (self.engine).wait_until(|| queue.unfinished.load(Acquire) == 0);
        }
    }
}

/// An idle thread ends here, so that none outlives a closed file. A busy one ends after its jobs.
impl Drop for Worker {
    fn drop(&mut self) {
        let Some(queue) = self.queue.get() else {
            return;
        };
        let mut state = lock(&queue.state);
        state.is_closed = true;
        let idle = state
            .thread
            .take_if(|_| queue.unfinished.load(Acquire) == 0);
        drop(state);
        queue.has_job.notify_one();
        // A panic of its own has been printed already.
        idle.map(JoinHandle::join);
    }
}

impl Queue {
    fn serve(&self, engine: &Engine) {
        while let Some(job) = self.next() {
            job();
            self.unfinished.fetch_sub(1, Release);
            engine.notify();
        }
    }

    fn next(&self) -> Option<Job> {
        let is_idle = |state: &mut QueueState| state.jobs.is_empty() && !state.is_closed;
        let waited = self
            .has_job
            .wait_timeout_while(lock(&self.state), LINGER, is_idle);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if state.jobs.is_empty() {
            state.thread = None;
        }
        state.jobs.pop_front()
    }
}

/// The thread that carries out an access.
///
/// Making progress may run the program's callbacks, which must stay on its own threads. So a worker
/// makes none: it sleeps, and leaves that to the engine's service thread.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'c> {
    pub comm: &'c Communicator,
    pub is_worker: bool,
}

impl<'c> Caller<'c> {
    pub fn program(comm: &'c Communicator) -> Self {
        Self {
            comm,
            is_worker: false,
        }
    }

    pub fn worker(comm: &'c Communicator) -> Self {
        Self {
            comm,
            is_worker: true,
        }
    }

    pub fn wait<F: Future>(self, future: F) -> F::Output {
        struct Unpark(Thread);

        impl Wake for Unpark {
            fn wake(self: Arc<Self>) {
                self.0.unpark();
            }
        }

        let engine = self.comm.engine();
        if !self.is_worker {
            return engine.block_on(future);
        }
        let (mut future, waker) = (
            pin!(future),
            Waker::from(Arc::new(Unpark(thread::current()))),
        );
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return output;
            }
            engine.progress_in_background();
            thread::park();
        }
    }

    /// # Safety
    /// As for [`Communicator::run`].
    #[inline]
    pub unsafe fn run(self, collective: impl Collective) -> Result<()> {
        // SAFETY: both ways wait for the end, so the buffers are used only during this call.
        unsafe {
            match self.is_worker {
                true => self.wait(self.comm.start(collective)?),
                false => self.comm.run(&collective),
            }
        }
    }
}
