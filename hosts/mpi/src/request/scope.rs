//! The owner of nonblocking operations, which outlasts them whatever becomes of their requests.

use std::cell::{Cell, OnceCell, RefCell};
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::Arc;

use super::Request;
use crate::error::error;
use crate::universe::Shared;
use crate::{Communicator, Result, Status, raw};

/// Runs `body`, in which nonblocking operations can borrow what lies outside it, and then waits for
/// those that are still going on. Their first error is the scope's.
///
/// If `body` fails or panics, or one of those fails, the scope cancels the operations that have not matched.
pub fn scope<'env, T>(
    body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<T>,
) -> Result<T> {
    let scope = Scope {
        arena: Arena::default(),
        scope: PhantomData,
        env: PhantomData,
    };
    let value = body(&scope)?;
    scope.arena.wait().map(|()| value)
}

/// What a [`scope`] passes to its body, for the `immediate_` calls.
pub struct Scope<'scope, 'env: 'scope> {
    arena: Arena,
    // Both lifetimes are invariant, as those of `std::thread::Scope` are.
    scope: PhantomData<&'scope mut &'scope ()>,
    env: PhantomData<&'env mut &'env ()>,
}

impl<'scope> Scope<'scope, '_> {
    /// Lets `start` begin an operation of `comm` on an inactive request, which stays in place and
    /// on this thread until it is done. A buffer that is borrowed for `'scope` outlasts it.
    #[inline]
    pub(crate) fn start(
        &'scope self,
        comm: &Communicator,
        start: impl FnOnce(&raw::Request) -> Result<()>,
    ) -> Result<Request<'scope>> {
        let own = self.arena.process.get_or_init(|| comm.shared().clone());
        if !Arc::ptr_eq(own, comm.shared()) {
            return Err(error!(
                Request,
                "a scope holds the requests of one universe or endpoint; open another scope"
            ));
        }
        let entry = self.arena.take();
        start(&entry.request).inspect_err(|_| self.arena.recycle(entry))?;
        Ok(Request {
            entry,
            engine: &own.engine,
            arena: &self.arena,
        })
    }

    /// Runs `task` in the engine, as a request. It may use memory that is borrowed for `'scope`.
    pub fn spawn<T: Into<Status>>(
        &'scope self,
        comm: &Communicator,
        task: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<Request<'scope>> {
        self.start(comm, |request| {
            // SAFETY: `start` keeps the promise for its request.
            unsafe { request.start_task(comm.engine(), task) };
            Ok(())
        })
    }
}

/// The place of one operation.
#[derive(Default)]
pub(super) struct Entry {
    pub request: raw::Request,
    next_free: Cell<Option<NonNull<Entry>>>,
}

const CHUNK: usize = 32;
type Chunk = [Entry; CHUNK];

/// Owns a chunk as a `Box` would, but does not claim to be the only pointer to it.
struct ChunkPointer(NonNull<Chunk>);

impl Drop for ChunkPointer {
    fn drop(&mut self) {
        // SAFETY: it came from a `Box`, and an arena lets go of it only when no entry is in use.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

thread_local! {
    /// The chunks of the scope that ended last, so that a scope in a loop allocates nothing.
    static SPARE: Cell<Vec<ChunkPointer>> = const { Cell::new(Vec::new()) };
}

/// The entries of one scope. They never move, and one that was waited for is used again.
#[derive(Default)]
pub(super) struct Arena {
    process: OnceCell<Arc<Shared>>,
    chunks: RefCell<Vec<ChunkPointer>>,
    /// How many entries have ever been handed out.
    used: Cell<usize>,
    free: Cell<Option<NonNull<Entry>>>,
}

impl Arena {
    #[inline]
    fn take(&self) -> &Entry {
        let Some(free) = self.free.get() else {
            return self.extend();
        };
        // SAFETY: the list holds only this arena's entries.
        let entry = unsafe { free.as_ref() };
        self.free.set(entry.next_free.get());
        entry
    }

    fn extend(&self) -> &Entry {
        let index = self.used.replace(self.used.get() + 1);
        if index == 0 {
            self.chunks
                .replace(SPARE.try_with(Cell::take).unwrap_or_default());
        }
        if index == self.chunks.borrow().len() * CHUNK {
            self.chunks
                .borrow_mut()
                .push(ChunkPointer(Box::leak(Box::<Chunk>::default()).into()));
        }
        self.entry(index)
    }

    fn entry(&self, index: usize) -> &Entry {
        // SAFETY: a chunk lasts as long as the arena, and is only ever shared.
        unsafe { &self.chunks.borrow()[index / CHUNK].0.as_ref()[index % CHUNK] }
    }

    /// Takes back an entry whose request is inactive.
    #[inline]
    pub fn recycle(&self, entry: &Entry) {
        entry.next_free.set(self.free.replace(Some(entry.into())));
    }

    fn active(&self) -> impl Iterator<Item = &raw::Request> + Clone {
        (0..self.used.get())
            .map(|index| &self.entry(index).request)
            .filter(|request| request.is_active())
    }

    /// Waits for every operation, or until one has failed.
    fn wait(&self) -> Result<()> {
        let Some(Shared { engine, .. }) = self.process.get().map(Arc::as_ref) else {
            return Ok(());
        };
        super::wait_unless_one_fails(engine, self.active())?;
        self.active()
            .try_for_each(|request| request.finish().map(drop))
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        let Some(Shared { engine, .. }) = self.process.get().map(Arc::as_ref) else {
            return;
        };
        // Operations are left only after a failure, and that is the one to report.
        self.active()
            .for_each(|request| drop(request.cancel(engine)));
        self.active().for_each(|request| drop(request.wait(engine)));
        let mut chunks = self.chunks.take();
        chunks.truncate(CHUNK);
        SPARE.try_with(|spare| spare.set(chunks)).ok();
    }
}
