//! The safe form of a window.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use mca_osc::{Assertions, LockKind};

use super::access::{Access, Target};
use super::untyped::Window;
use crate::error::error;
use crate::raw::{self, Region};
use crate::{
    Buffer, BufferMut, Communicator, Equivalence, Group, Items, Op, Rank, Request, Result, Scope,
};

/// An array of `T` at each process, which all of them can access.
///
/// Others may write to a process's array at any time, so it lends no reference to it: a process
/// reaches its own array as it does any other. Accesses happen within an [`Epoch`].
///
/// ```
/// use mica::window::{LockKind, TypedWindow};
///
/// # let universe = mica::initialize()?;
/// # let world = universe.world();
/// let mut counter = TypedWindow::<u64>::allocate(&world, 1)?;
/// let ticket = counter.lock(LockKind::Shared, 0, |epoch| epoch.fetch_and_op(1, 0, 0, &mica::Op::SUM))?;
/// assert!(ticket < world.size() as u64);
/// counter.free()?;
/// # Ok::<(), mica::Error>(())
/// ```
#[derive(Debug)]
pub struct TypedWindow<T> {
    window: Window,
    /// Tells a scope whose requests these are.
    comm: Communicator,
    items: PhantomData<T>,
}

impl<T: Equivalence> TypedWindow<T> {
    /// Gives this process `length` items whose bytes are zero. Collective.
    pub fn allocate(comm: &Communicator, length: usize) -> Result<Self> {
        Self::new(Window::allocate, comm, length)
    }

    /// Like [`allocate`](Self::allocate), but fails unless all processes are on one host.
    pub fn allocate_shared(comm: &Communicator, length: usize) -> Result<Self> {
        Self::new(Window::allocate_shared, comm, length)
    }

    fn new(
        allocate: fn(&Communicator, usize, usize) -> Result<Window>,
        comm: &Communicator,
        length: usize,
    ) -> Result<Self> {
        let window = allocate(comm, length.saturating_mul(size_of::<T>()), size_of::<T>())?;
        Ok(Self {
            window,
            comm: comm.clone(),
            items: PhantomData,
        })
    }

    /// Frees the window once all processes have called this. One that is only dropped keeps its
    /// memory, and serves the others, until the job ends.
    pub fn free(self) -> Result<()> {
        self.window.free()
    }

    /// Runs `body` between two fences: it may access any rank, and afterwards everyone's accesses
    /// are complete. Collective.
    pub fn fence<'env, R>(
        &mut self,
        body: impl FnOnce(&Epoch<'_, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.window.fence(Assertions::default())?;
        let last = Assertions {
            no_succeed: true,
            ..Assertions::default()
        };
        self.run(body, |window| window.fence(last))
    }

    /// Runs `body` with access to `targets`, while `origins` have access to this process. Each of
    /// those calls this too, and names this process in turn.
    pub fn exchange<'env, R>(
        &mut self,
        origins: &Group,
        targets: &Group,
        body: impl FnOnce(&Epoch<'_, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.window.post(origins, Assertions::default())?;
        self.window.start(targets, Assertions::default())?;
        self.run(body, |window| window.complete().and(window.wait()))
    }

    /// Runs `body` with the lock on `rank`, which takes no part.
    pub fn lock<'env, R>(
        &mut self,
        kind: LockKind,
        rank: Rank,
        body: impl FnOnce(&Epoch<'_, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.window.lock(kind, rank, Assertions::default())?;
        self.run_locked(body, |window| window.unlock(rank))
    }

    /// Runs `body` with shared locks on all ranks.
    pub fn lock_all<'env, R>(
        &mut self,
        body: impl FnOnce(&Epoch<'_, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.window.lock_all(Assertions::default())?;
        self.run_locked(body, Window::unlock_all)
    }

    /// Unlocking waits for no call of the other processes, so it is done even after a panic.
    fn run_locked<'env, R>(
        &self,
        body: impl FnOnce(&Epoch<'_, 'env, T>) -> Result<R>,
        unlock: impl Fn(&Window) -> Result<()>,
    ) -> Result<R> {
        catch_unwind(AssertUnwindSafe(|| self.run(body, &unlock))).unwrap_or_else(|panic| {
            drop(unlock(&self.window));
            resume_unwind(panic)
        })
    }

    fn run<'env, R>(
        &self,
        body: impl FnOnce(&Epoch<'_, 'env, T>) -> Result<R>,
        close: impl FnOnce(&Window) -> Result<()>,
    ) -> Result<R> {
        let epoch = Epoch {
            window: &self.window,
            comm: &self.comm,
            buffers: PhantomData,
        };
        let result = body(&epoch);
        let closed = close(&self.window);
        result.and_then(|value| closed.map(|()| value))
    }
}

/// The time in which a process may access a [`TypedWindow`]. Its accesses are complete when it ends,
/// and borrow their buffers until then. An `index` counts items of `T`.
pub struct Epoch<'w, 'env, T> {
    window: &'w Window,
    comm: &'w Communicator,
    // Invariant, so that no buffer lives for less than the whole epoch.
    buffers: PhantomData<&'env mut &'env T>,
}

impl<'env, T: Equivalence> Epoch<'_, 'env, T> {
    /// Writes `data` to `rank`'s array from `index` on.
    pub fn put(&self, data: &'env (impl Buffer + ?Sized), rank: Rank, index: usize) -> Result<()> {
        let data = data.as_raw();
        self.issue(Access::Put(data.into()), Self::target(data, rank, index)?)
    }

    /// Fills `data` from `rank`'s array from `index` on.
    pub fn get(
        &self,
        data: &'env mut (impl BufferMut + ?Sized),
        rank: Rank,
        index: usize,
    ) -> Result<()> {
        let data = data.as_raw_mut();
        self.issue(Access::Get(data.into()), Self::target(data, rank, index)?)
    }

    /// Combines `data` into `rank`'s array from `index` on, atomically for each item.
    pub fn accumulate(
        &self,
        data: &'env (impl Buffer + ?Sized),
        rank: Rank,
        index: usize,
        op: &Op,
    ) -> Result<()> {
        let data = data.as_raw();
        self.issue(
            Access::Accumulate(data.into(), op.clone()),
            Self::target(data, rank, index)?,
        )
    }

    /// An [`accumulate`](Self::accumulate) that also fills `old` with what was there before.
    pub fn get_accumulate(
        &self,
        data: &'env (impl Buffer + ?Sized),
        old: &'env mut (impl BufferMut + ?Sized),
        rank: Rank,
        index: usize,
        op: &Op,
    ) -> Result<()> {
        let (origin, old) = (Some(data.as_raw().into()), old.as_raw_mut());
        let access = Access::GetAccumulate {
            origin,
            result: old.into(),
            op: op.clone(),
        };
        self.issue(access, Self::target(old, rank, index)?)
    }

    /// A [`put`](Self::put) whose request completes when `data` is free again.
    pub fn immediate_put<'scope>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        data: &'scope (impl Buffer + ?Sized),
        rank: Rank,
        index: usize,
    ) -> Result<Request<'scope>> {
        let data = data.as_raw();
        self.spawn(
            scope,
            Access::Put(data.into()),
            Self::target(data, rank, index)?,
        )
    }

    /// A [`get`](Self::get) whose request completes when the data is there.
    pub fn immediate_get<'scope>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        data: &'scope mut (impl BufferMut + ?Sized),
        rank: Rank,
        index: usize,
    ) -> Result<Request<'scope>> {
        let data = data.as_raw_mut();
        self.spawn(
            scope,
            Access::Get(data.into()),
            Self::target(data, rank, index)?,
        )
    }

    /// Waits for one item.
    pub fn read(&self, rank: Rank, index: usize) -> Result<T> {
        self.fetch_and_op(T::zeroed(), rank, index, &Op::NO_OP)
    }

    /// Atomically combines `operand` into one item, and waits for the item's old value.
    pub fn fetch_and_op(&self, operand: T, rank: Rank, index: usize, op: &Op) -> Result<T> {
        let origin = Some(operand.as_raw().into());
        self.fetch(rank, index, |result| Access::GetAccumulate {
            origin,
            result,
            op: op.clone(),
        })
    }

    /// Atomically replaces one integer with `new` if it is `expected`, and waits for its old value.
    pub fn compare_and_swap(&self, expected: T, new: T, rank: Rank, index: usize) -> Result<T> {
        let (origin, compare) = (new.as_raw().into(), expected.as_raw().into());
        self.fetch(rank, index, |result| Access::CompareAndSwap {
            origin,
            compare,
            result,
        })
    }

    /// Waits until the accesses so far have taken effect at their targets.
    pub fn flush(&self) -> Result<()> {
        self.window.osc().drain(true)
    }

    fn fetch(&self, rank: Rank, index: usize, access: impl FnOnce(Region) -> Access) -> Result<T> {
        let mut old = T::zeroed();
        let result = old.as_raw_mut();
        let target = Self::target(result, rank, index)?;
        // SAFETY: the operands and the result outlive the wait.
        let request = unsafe {
            self.window
                .access_with_request(access(result.into()), target)
        }?;
        self.window.osc().engine().block_on(request).map(|()| old)
    }

    fn issue(&self, access: Access, target: Target) -> Result<()> {
        // SAFETY: the buffers are borrowed for `'env`, and the epoch's drop waits for their operations.
        unsafe { self.window.access(access, target) }
    }

    fn spawn<'scope>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        access: Access,
        target: Target,
    ) -> Result<Request<'scope>> {
        // SAFETY: the buffer's borrow outlasts the scope's tasks.
        let request = unsafe { self.window.access_with_request(access, target) }?;
        // A scope that refuses the task would not wait for the buffer.
        scope
            .spawn(self.comm, request)
            .inspect_err(|_| drop(self.flush()))
    }

    /// As many items of `T` as `data` fills.
    fn target(data: raw::Buffer, rank: Rank, index: usize) -> Result<Target> {
        let (datatype, size) = (T::datatype().clone(), data.size());
        if !size.is_multiple_of(datatype.size()) || data.datatype.element() != datatype.element() {
            let given = data.datatype;
            return Err(error!(
                Type,
                "the window holds {datatype:?}, but the buffer has {size} bytes of {given:?}"
            ));
        }
        let displacement = index.try_into().unwrap_or(isize::MAX);
        Ok(Target {
            rank,
            displacement,
            count: size / datatype.size().max(1),
            datatype,
        })
    }
}

/// After a panic, or an error in closing the epoch, the engine may still have borrowed buffers.
impl<T> Drop for Epoch<'_, '_, T> {
    fn drop(&mut self) {
        // An error has been reported already, or is beside the panic's point.
        drop(self.window.osc().drain(false));
    }
}
