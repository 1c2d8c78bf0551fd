//! The btl interface across the ABI.

use abi_stable::sabi_trait::TD_Opaque;
use abi_stable::std_types::{RBox, RErr, ROption, RResult, RSlice, RString, RVec};
use abi_stable::{StableAbi, sabi_trait};

use super::edge::Edge;
use crate::btl::{
    Access, Btl, Caps, Header, Inbox, Receiver, Registration, Sent, Started, Transfer,
};
use crate::{Counter, Error, Peer, PeerId, Result, Span, WaitSet};

#[sabi_trait]
pub trait RawBtl: Send {
    fn caps(&self) -> ROption<Caps>;
    fn address(&self) -> RVec<u8>;
    fn connect(&mut self, peer: &Peer, addresses: RSlice<'_, RSlice<'_, u8>>)
    -> RResult<(), Error>;
    fn send(&mut self, to: PeerId, header: Header, payload: RSlice<'_, u8>) -> Sent;
    fn progress(&mut self, inbox: &mut Inbox<'_>) -> RResult<usize, Error>;
    fn before_sleep(&mut self, wait: &mut WaitSet);
    fn after_sleep(&mut self);
    #[sabi(last_prefix_field)]
    fn describe(&self) -> RString;

    fn register(&mut self, _memory: Span, _access: Access) -> RResult<Registration, Error> {
        RErr(Error::unsupported("registering memory"))
    }
    fn deregister(&mut self, _handle: u64) {}
    fn put(&mut self, _to: PeerId, _transfer: &Transfer) -> RResult<Started, Error> {
        RErr(Error::unsupported("put"))
    }
    fn get(&mut self, _from: PeerId, _transfer: &Transfer) -> RResult<Started, Error> {
        RErr(Error::unsupported("get"))
    }
    fn counters(&self) -> RVec<Counter> {
        RVec::new()
    }
    fn lend(&mut self, to: PeerId, header: Header, payload: RSlice<'_, u8>) -> Sent {
        self.send(to, header, payload)
    }
}

impl<T: Btl> RawBtl for Edge<T> {
    fn caps(&self) -> ROption<Caps> {
        self.ask(T::caps).into()
    }

    fn address(&self) -> RVec<u8> {
        self.ask(T::address).unwrap_or_default().into()
    }

    fn connect(
        &mut self,
        peer: &Peer,
        addresses: RSlice<'_, RSlice<'_, u8>>,
    ) -> RResult<(), Error> {
        let addresses: Vec<_> = addresses.iter().map(RSlice::as_slice).collect();
        self.try_call(|btl| btl.connect(peer, &addresses))
    }

    #[inline]
    fn send(&mut self, to: PeerId, header: Header, payload: RSlice<'_, u8>) -> Sent {
        self.call(|btl| btl.send(to, header, payload.as_slice()))
            .unwrap_or(Sent::Full)
    }

    #[inline]
    fn progress(&mut self, inbox: &mut Inbox<'_>) -> RResult<usize, Error> {
        self.vital_call(|btl| btl.progress(inbox))
    }

    fn before_sleep(&mut self, wait: &mut WaitSet) {
        // A closed module has an error for `progress` to report.
        self.call(|btl| btl.before_sleep(wait))
            .unwrap_or_else(|| wait.ready());
    }

    fn after_sleep(&mut self) {
        self.call(T::after_sleep);
    }

    fn describe(&self) -> RString {
        self.ask(T::describe).unwrap_or_default().into()
    }

    fn register(&mut self, memory: Span, access: Access) -> RResult<Registration, Error> {
        self.try_call(|btl| btl.register(memory, access))
    }

    fn deregister(&mut self, handle: u64) {
        self.call(|btl| btl.deregister(handle));
    }

    fn put(&mut self, to: PeerId, transfer: &Transfer) -> RResult<Started, Error> {
        self.try_call(|btl| btl.put(to, transfer))
    }

    fn get(&mut self, from: PeerId, transfer: &Transfer) -> RResult<Started, Error> {
        self.try_call(|btl| btl.get(from, transfer))
    }

    fn counters(&self) -> RVec<Counter> {
        self.ask(T::counters).unwrap_or_default().into()
    }

    fn lend(&mut self, to: PeerId, header: Header, payload: RSlice<'_, u8>) -> Sent {
        self.call(|btl| btl.lend(to, header, payload.as_slice()))
            .unwrap_or(Sent::Full)
    }
}

pub type Object = RawBtl_TO<'static, RBox<()>>;

pub(super) fn erase<T: Btl>(btl: T) -> Object {
    RawBtl_TO::from_value(Edge::new(btl), TD_Opaque)
}

/// An open btl module, as its user sees it. [`Btl`] documents the methods.
#[repr(C)]
#[derive(StableAbi)]
pub struct Module {
    object: Object,
    caps: Caps,
    exclusivity: i64,
    name: RString,
}

#[allow(missing_docs)]
impl Module {
    /// Wraps a module that was made without the registry, as a simulated link is.
    pub fn new(name: &str, exclusivity: i64, btl: impl Btl) -> Result<Self> {
        Self::from_object(name, exclusivity, erase(btl))
    }

    pub(super) fn from_object(name: &str, exclusivity: i64, object: Object) -> Result<Self> {
        let caps = object
            .caps()
            .into_option()
            .ok_or_else(|| Error::failed("caps panicked"))?;
        if caps.max_payload < Caps::LEAST_PAYLOAD {
            return Err(Error::invalid(format_args!(
                "its fragments hold {} bytes, and {} are needed",
                caps.max_payload,
                Caps::LEAST_PAYLOAD
            )));
        }
        Ok(Self {
            object,
            caps,
            exclusivity,
            name: name.into(),
        })
    }

    /// The component's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Of the modules that reach a peer, only those with the highest exclusivity are used.
    pub fn exclusivity(&self) -> i64 {
        self.exclusivity
    }

    #[inline]
    pub fn caps(&self) -> &Caps {
        &self.caps
    }

    pub fn address(&self) -> Vec<u8> {
        self.object.address().into()
    }

    pub fn connect(&mut self, peer: &Peer, addresses: &[&[u8]]) -> Result<()> {
        let addresses: Vec<_> = addresses.iter().copied().map(RSlice::from_slice).collect();
        self.object
            .connect(peer, addresses.as_slice().into())
            .into()
    }

    #[inline]
    pub fn send(&mut self, to: PeerId, header: Header, payload: &[u8]) -> Sent {
        self.object.send(to, header, payload.into())
    }

    pub fn lend(&mut self, to: PeerId, header: Header, payload: &[u8]) -> Sent {
        self.object.lend(to, header, payload.into())
    }

    #[inline]
    pub fn progress(&mut self, receiver: &mut impl Receiver) -> Result<usize> {
        Inbox::with(receiver, |inbox| self.object.progress(inbox)).into()
    }

    pub fn before_sleep(&mut self, wait: &mut WaitSet) {
        self.object.before_sleep(wait);
    }

    pub fn after_sleep(&mut self) {
        self.object.after_sleep();
    }

    pub fn describe(&self) -> String {
        self.object.describe().into()
    }

    /// # Safety
    /// The memory stays valid for that access until it is deregistered, or the module is dropped.
    pub unsafe fn register(&mut self, memory: Span, access: Access) -> Result<Registration> {
        self.object.register(memory, access).into()
    }

    pub fn deregister(&mut self, handle: u64) {
        self.object.deregister(handle);
    }

    /// # Safety
    /// The local memory stays valid until the transfer has ended, and the peer has registered the
    /// remote memory for writing.
    pub unsafe fn put(&mut self, to: PeerId, transfer: &Transfer) -> Result<Started> {
        self.object.put(to, transfer).into()
    }

    /// # Safety
    /// The local memory stays valid, and otherwise unused, until the transfer has ended.
    pub unsafe fn get(&mut self, from: PeerId, transfer: &Transfer) -> Result<Started> {
        self.object.get(from, transfer).into()
    }

    pub fn counters(&self) -> Vec<Counter> {
        self.object.counters().into()
    }
}
