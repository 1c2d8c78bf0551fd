//! The owner of nonblocking operations, which outlasts them whatever becomes of their requests.

use std::marker::PhantomData;
use std::sync::Arc;

use mica_engine::Drive;

use super::Request;
use super::arena::Arena;
use crate::error::error;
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
    #[doc(hidden)]
    pub fn start(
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
        self.spawn_driven(comm, Drive::InCalls, task)
    }

    /// Like [`spawn`](Self::spawn), on the threads that `drive` names.
    pub fn spawn_driven<T: Into<Status>>(
        &'scope self,
        comm: &Communicator,
        drive: Drive,
        task: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<Request<'scope>> {
        self.start(comm, |request| {
            // SAFETY: `start` keeps the promise for its request.
            unsafe { request.start_driven_task(comm.engine(), drive, task) };
            Ok(())
        })
    }
}
