//! The btl interface across the ABI.

use abi_stable::sabi_trait::TD_Opaque;
use abi_stable::std_types::{RBox, ROption, RResult, RSlice, RString, RVec};
use abi_stable::{StableAbi, sabi_trait};

use super::edge::Edge;
use super::{Component, Identity, Interface, Padded, Spare, Values};
use crate::btl::{
    Access, Atomic, Btl, Caps, Header, Inbox, Packer, Receiver, Registration, Sent, Started,
    Transfer,
};
use crate::layer::{join_address, split_address};
use crate::{Counter, Error, Host, Peer, PeerId, Result, Span, Value, WaitSet};

#[sabi_trait]
pub trait RawBtl: Send {
    fn caps(&self) -> ROption<Padded<Caps>>;
    fn address(&self) -> RVec<u8>;
    fn connect(&mut self, peer: &Peer, addresses: RSlice<'_, RSlice<'_, u8>>)
    -> RResult<(), Error>;
    fn send(&mut self, to: PeerId, header: Header, payload: RSlice<'_, u8>) -> Sent;
    fn progress(&mut self, inbox: &mut Inbox<'_>) -> RResult<usize, Error>;
    fn before_sleep(&mut self, wait: &mut WaitSet);
    fn after_sleep(&mut self);
    fn forget(&mut self, peer: PeerId);
    fn describe(&self) -> RString;
    fn register(&mut self, memory: Span, access: Access) -> RResult<Padded<Registration>, Error>;
    fn deregister(&mut self, handle: u64);
    fn put(&mut self, to: PeerId, transfer: &Padded<Transfer>) -> RResult<Started, Error>;
    fn get(&mut self, from: PeerId, transfer: &Padded<Transfer>) -> RResult<Started, Error>;
    fn atomic(
        &mut self,
        to: PeerId,
        atomic: &Padded<Atomic>,
        transfer: &Padded<Transfer>,
    ) -> RResult<Started, Error>;
    fn send_packed(&mut self, to: PeerId, header: Header, payload: &Packer<'_>) -> ROption<Sent>;
    fn spin(&mut self, inbox: &mut Inbox<'_>) -> RResult<usize, Error>;
    fn counters(&self) -> RVec<Counter>;
    #[sabi(last_prefix_field)]
    fn lend(&mut self, to: PeerId, header: Header, payload: RSlice<'_, u8>) -> Sent;
}

impl<T: Btl> RawBtl for Edge<T> {
    fn caps(&self) -> ROption<Padded<Caps>> {
        self.ask(T::caps).map(Into::into).into()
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

    fn forget(&mut self, peer: PeerId) {
        self.call(|btl| btl.forget(peer));
    }

    fn describe(&self) -> RString {
        self.ask(T::describe).unwrap_or_default().into()
    }

    fn register(&mut self, memory: Span, access: Access) -> RResult<Padded<Registration>, Error> {
        self.try_call(|btl| btl.register(memory, access).map(Into::into))
    }

    fn deregister(&mut self, handle: u64) {
        self.call(|btl| btl.deregister(handle));
    }

    fn put(&mut self, to: PeerId, transfer: &Padded<Transfer>) -> RResult<Started, Error> {
        self.try_call(|btl| btl.put(to, transfer))
    }

    fn get(&mut self, from: PeerId, transfer: &Padded<Transfer>) -> RResult<Started, Error> {
        self.try_call(|btl| btl.get(from, transfer))
    }

    fn atomic(
        &mut self,
        to: PeerId,
        atomic: &Padded<Atomic>,
        transfer: &Padded<Transfer>,
    ) -> RResult<Started, Error> {
        self.try_call(|btl| btl.atomic(to, **atomic, transfer))
    }

    fn send_packed(&mut self, to: PeerId, header: Header, payload: &Packer<'_>) -> ROption<Sent> {
        let sent = self.call(|btl| btl.send_packed(to, header, payload));
        sent.unwrap_or(Some(Sent::Full)).into()
    }

    #[inline]
    fn spin(&mut self, inbox: &mut Inbox<'_>) -> RResult<usize, Error> {
        self.vital_call(|btl| btl.spin(inbox))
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

fn erase<T: Btl>(btl: T) -> Object {
    RawBtl_TO::from_value(Edge::new(btl), TD_Opaque)
}

/// An open btl module, as its user sees it. [`Btl`] documents the methods.
#[repr(C)]
#[derive(StableAbi)]
pub struct Module {
    object: Object,
    caps: Padded<Caps>,
    identity: Identity,
}

#[allow(missing_docs)]
impl Module {
    /// Wraps a module that was made without the registry, as a simulated link is.
    pub fn new(name: &str, exclusivity: i64, btl: impl Btl) -> Result<Self> {
        Self::with_identity(Identity::new(name, exclusivity, true), btl)
    }

    pub(super) fn with_identity(identity: Identity, btl: impl Btl) -> Result<Self> {
        Self::from_object(identity, erase(btl))
    }

    fn from_object(identity: Identity, object: Object) -> Result<Self> {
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
            identity,
        })
    }

    /// The component's name.
    pub fn name(&self) -> &str {
        &self.identity.name
    }

    /// Of the modules that reach a peer, only those with the highest exclusivity are used.
    pub fn exclusivity(&self) -> i64 {
        self.identity.exclusivity
    }

    /// False for a btl whose reach is `"host"` or `"process"`.
    pub fn may_leave_host(&self) -> bool {
        self.identity.may_leave_host
    }

    /// The names of the [layers](crate::layer) that wrap it, from the wire up.
    pub fn layers(&self) -> impl Iterator<Item = &str> {
        self.identity.layers.split_terminator(',')
    }

    pub(super) fn identity(&self) -> Identity {
        self.identity.clone()
    }

    #[inline]
    pub fn caps(&self) -> &Caps {
        &self.caps
    }

    pub fn address(&self) -> Vec<u8> {
        join_address(&self.identity.formats, self.bare_address())
    }

    /// The btl's own address, which says nothing of layers.
    pub(crate) fn bare_address(&self) -> Vec<u8> {
        self.object.address().into()
    }

    /// A peer whose layers differ is unreachable, so nothing is sent that it would misread.
    pub fn connect(&mut self, peer: &Peer, addresses: &[&[u8]]) -> Result<()> {
        let (formats, bare): (Vec<_>, Vec<_>) =
            addresses.iter().map(|it| split_address(it)).unzip();
        let ours = self.identity.formats.as_str();
        match formats.into_iter().find(|&theirs| theirs != ours) {
            Some(theirs) => Err(other_layers(theirs, ours)),
            None => self.connect_bare(peer, &bare),
        }
    }

    pub(crate) fn connect_bare(&mut self, peer: &Peer, addresses: &[&[u8]]) -> Result<()> {
        let addresses: Vec<_> = addresses.iter().copied().map(RSlice::from_slice).collect();
        self.object
            .connect(peer, addresses.as_slice().into())
            .into()
    }

    #[inline]
    pub fn send(&mut self, to: PeerId, header: Header, payload: &[u8]) -> Sent {
        self.object.send(to, header, payload.into())
    }

    pub fn send_packed(
        &mut self,
        to: PeerId,
        header: Header,
        payload: &Packer<'_>,
    ) -> Option<Sent> {
        self.object.send_packed(to, header, payload).into()
    }

    pub fn lend(&mut self, to: PeerId, header: Header, payload: &[u8]) -> Sent {
        self.object.lend(to, header, payload.into())
    }

    #[inline]
    pub fn progress(&mut self, receiver: &mut impl Receiver) -> Result<usize> {
        Inbox::with(receiver, |inbox| self.object.progress(inbox)).into()
    }

    #[inline]
    pub fn spin(&mut self, receiver: &mut impl Receiver) -> Result<usize> {
        Inbox::with(receiver, |inbox| self.object.spin(inbox)).into()
    }

    pub fn before_sleep(&mut self, wait: &mut WaitSet) {
        self.object.before_sleep(wait);
    }

    pub fn after_sleep(&mut self) {
        self.object.after_sleep();
    }

    pub fn forget(&mut self, peer: PeerId) {
        self.object.forget(peer);
    }

    pub fn describe(&self) -> String {
        self.object.describe().into()
    }

    /// # Safety
    /// The memory stays valid for that access until it is deregistered, or the module is dropped.
    pub unsafe fn register(&mut self, memory: Span, access: Access) -> Result<Registration> {
        self.object.register(memory, access).map(|it| *it).into()
    }

    pub fn deregister(&mut self, handle: u64) {
        self.object.deregister(handle);
    }

    /// # Safety
    /// The local memory stays valid until the transfer has ended, and the peer has registered the
    /// remote memory for writing.
    pub unsafe fn put(&mut self, to: PeerId, transfer: &Transfer) -> Result<Started> {
        self.object.put(to, &(*transfer).into()).into()
    }

    /// # Safety
    /// The local memory stays valid, and otherwise unused, until the transfer has ended.
    pub unsafe fn get(&mut self, from: PeerId, transfer: &Transfer) -> Result<Started> {
        self.object.get(from, &(*transfer).into()).into()
    }

    /// # Safety
    /// As for [`get`](Self::get), and the peer has registered the remote word for writing.
    pub unsafe fn atomic(
        &mut self,
        to: PeerId,
        atomic: Atomic,
        transfer: &Transfer,
    ) -> Result<Started> {
        self.object
            .atomic(to, &atomic.into(), &(*transfer).into())
            .into()
    }

    pub fn counters(&self) -> Vec<Counter> {
        self.object.counters().into()
    }
}

fn other_layers(theirs: &str, ours: &str) -> Error {
    let [theirs, ours] = [theirs, ours].map(|formats| match formats {
        "" => "no layer".to_owned(),
        _ => format!("layer {}", formats.replace(char::is_control, "?")),
    });
    Error::unreachable(format_args!(
        "the peer has {theirs} over it and this process has {ours}, so give both the same `layer` settings"
    ))
}

/// A btl component's entry points.
#[repr(C)]
#[derive(StableAbi)]
pub struct Entry {
    open: extern "C" fn(Values<'_>, &Host) -> RResult<RVec<Object>, Error>,
    spare: Spare<32>,
}

impl Interface for Entry {
    const FRAMEWORK: &str = "btl";
}

extern "C" fn open<T: Btl>(values: Values<'_>, host: &Host) -> RResult<RVec<Object>, Error> {
    values.open(|params| Ok(T::open(params, host)?.into_iter().map(erase).collect()))
}

impl Component {
    /// The component for a btl's type.
    pub fn btl<T: Btl>() -> Self {
        Self::new(Entry {
            open: open::<T>,
            spare: Spare::ZERO,
        })
    }

    /// Opens a btl's modules, each with this identity.
    pub fn open_btl(
        &self,
        identity: &Identity,
        values: &[Value],
        host: &Host,
    ) -> Result<Vec<Module>> {
        let open = self.entry::<Entry>()?.open;
        let objects = Values::with(values, |values| open(values, host)).into_result()?;
        let module = |object| Module::from_object(identity.clone(), object);
        objects.into_iter().map(module).collect()
    }
}
