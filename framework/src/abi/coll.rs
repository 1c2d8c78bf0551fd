//! The coll interface across the ABI.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use abi_stable::sabi_trait::TD_Opaque;
use abi_stable::std_types::{RBox, ROption, RResult, RSlice, RSliceMut};
use abi_stable::{RRef, StableAbi, sabi_trait};

use super::coll_services::{Comm, Op, RawServices_TO};
use super::edge::{Edge, caught};
use super::{Component, Interface, Padded, Spare, Values};
use crate::coll::{Call, Coll, Services, Shape};
use crate::{Error, Host, Result, Value};

#[repr(C)]
#[derive(StableAbi)]
pub struct RawCall<'a> {
    shape: Padded<Shape>,
    rank: usize,
    input: RSlice<'a, u8>,
    output: RSliceMut<'a, u8>,
    services: RawServices_TO<'a, RRef<'a, ()>>,
    spare: Spare<64>,
}

#[sabi_trait]
pub trait RawRun: Send {
    #[sabi(last_prefix_field)]
    fn poll(&mut self) -> ROption<RResult<(), Error>>;
}

type Task<'a> = Pin<Box<dyn Future<Output = Result<()>> + Send + 'a>>;

impl RawRun for Edge<Task<'_>> {
    fn poll(&mut self) -> ROption<RResult<(), Error>> {
        let mut context = Context::from_waker(Waker::noop());
        match self.try_call(|task| Ok(task.as_mut().poll(&mut context))) {
            RResult::ROk(Poll::Pending) => ROption::RNone,
            RResult::ROk(Poll::Ready(outcome)) => ROption::RSome(outcome.into()),
            RResult::RErr(panic) => ROption::RSome(RResult::RErr(panic)),
        }
    }
}

/// A call that a coll has begun.
#[repr(transparent)]
#[derive(StableAbi)]
pub struct Run<'a>(RawRun_TO<'a, RBox<()>>);

impl Run<'_> {
    /// Lets it go on as far as it can, and gives its outcome if it has ended.
    pub fn poll(&mut self) -> Option<Result<()>> {
        self.0.poll().into_option().map(Into::into)
    }
}

#[sabi_trait]
pub trait RawColl: Send + Sync + 'static {
    fn offers(&self, shape: &Padded<Shape>) -> RResult<bool, Error>;
    #[sabi(last_prefix_field)]
    fn start<'a>(&'a self, call: RawCall<'a>) -> Run<'a>;
}

/// Calls share the module, so a panic fails its own call and does not close that.
impl<T: Coll> RawColl for Edge<T> {
    fn offers(&self, shape: &Padded<Shape>) -> RResult<bool, Error> {
        caught(|| Ok(self.ask(|coll| coll).is_some_and(|coll| coll.offers(shape)))).into()
    }

    fn start<'a>(&'a self, call: RawCall<'a>) -> Run<'a> {
        let task: Task<'a> = Box::pin(async move {
            let RawCall {
                shape,
                rank,
                input,
                output,
                services,
                ..
            } = call;
            let coll =
                (self.ask(|coll| coll)).ok_or_else(|| Error::failed("the coll has closed"))?;
            let call = Call {
                shape: *shape,
                rank,
                input: input.into(),
                output: output.into(),
                comm: Comm {
                    services: &services,
                    ranks: shape.ranks,
                },
                op: Op(&services),
            };
            coll.run(call).await
        });
        Run(RawRun_TO::from_value(Edge::new(task), TD_Opaque))
    }
}

/// An open coll, as its host sees it. [`Coll`] documents the methods.
#[repr(transparent)]
#[derive(StableAbi)]
pub struct Module(RawColl_TO<RBox<()>>);

impl Module {
    /// Whether it takes a call. The error is that of a panic.
    pub fn offers(&self, shape: Shape) -> Result<bool> {
        self.0.offers(&shape.into()).into()
    }

    /// Begins one rank's part in a call. The buffers have the [lengths](Shape::lengths) of `shape`.
    pub fn start<'a>(
        &'a self,
        shape: Shape,
        rank: usize,
        (input, output): (&'a [u8], &'a mut [u8]),
        services: &'a (impl Services + Send),
    ) -> Run<'a> {
        self.0.start(RawCall {
            shape: shape.into(),
            rank,
            input: input.into(),
            output: output.into(),
            services: RawServices_TO::from_ptr(services, TD_Opaque),
            spare: Spare::ZERO,
        })
    }
}

/// A coll component's entry points.
#[repr(C)]
#[derive(StableAbi)]
pub struct Entry {
    open: extern "C" fn(Values<'_>, &Host) -> RResult<Module, Error>,
    spare: Spare<32>,
}

impl Interface for Entry {
    const FRAMEWORK: &str = "coll";
}

extern "C" fn open<T: Coll>(values: Values<'_>, host: &Host) -> RResult<Module, Error> {
    let wrap = |coll| Module(RawColl_TO::from_value(Edge::new(coll), TD_Opaque));
    values.open(|params| T::open(params, host).map(wrap))
}

impl Component {
    /// The component for a coll's type.
    pub fn coll<T: Coll>() -> Self {
        Self::new(Entry {
            open: open::<T>,
            spare: Spare::ZERO,
        })
    }

    /// Opens a coll.
    pub fn open_coll(&self, values: &[Value], host: &Host) -> Result<Module> {
        let open = self.entry::<Entry>()?.open;
        Values::with(values, |values| open(values, host)).into()
    }
}
