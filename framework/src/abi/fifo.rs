//! The fifo interface across the ABI.

use abi_stable::sabi_trait::TD_Opaque;
use abi_stable::std_types::{RBox, ROption, RResult, RSlice};
use abi_stable::{StableAbi, sabi_trait};

use super::edge::Edge;
use super::{Component, Interface, Padded, Spare, Values};
use crate::btl::{Header, Inbox, Packer};
use crate::fifo::{Armed, Drained, Fifo, Pairing, Pushed, Reader, Writer};
use crate::{Error, PeerId, ReadRegion, Result, Value, WriteRegion};

#[sabi_trait]
pub trait RawWriter: Send {
    fn max_payload(&self) -> usize;
    fn push(&mut self, header: Header, payload: RSlice<'_, u8>) -> Pushed;
    fn push_packed(&mut self, header: Header, payload: &Packer<'_>) -> ROption<Pushed>;
    fn arm(&mut self) -> Armed;
    fn disarm(&mut self);
    fn close(&mut self) -> bool;
    #[sabi(last_prefix_field)]
    fn pair(&mut self, pairing: Pairing);
}

impl<T: Writer> RawWriter for Edge<T> {
    fn pair(&mut self, pairing: Pairing) {
        self.call(|writer| writer.pair(pairing));
    }

    fn max_payload(&self) -> usize {
        self.ask(T::max_payload).unwrap_or(0)
    }

    #[inline]
    fn push(&mut self, header: Header, payload: RSlice<'_, u8>) -> Pushed {
        self.call(|writer| writer.push(header, payload.as_slice()))
            .unwrap_or(Pushed::Closed)
    }

    fn push_packed(&mut self, header: Header, payload: &Packer<'_>) -> ROption<Pushed> {
        let pushed = self.call(|writer| writer.push_packed(header, payload));
        pushed.unwrap_or(Some(Pushed::Closed)).into()
    }

    fn arm(&mut self) -> Armed {
        self.call(T::arm).unwrap_or(Armed::Closed)
    }

    fn disarm(&mut self) {
        self.call(T::disarm);
    }

    fn close(&mut self) -> bool {
        self.call(T::close).unwrap_or(true)
    }
}

#[sabi_trait]
pub trait RawReader: Send {
    fn drain(&mut self, from: PeerId, inbox: &mut Inbox<'_>) -> Padded<Drained>;
    fn arm(&mut self) -> Armed;
    fn disarm(&mut self);
    fn close(&mut self) -> bool;
    #[sabi(last_prefix_field)]
    fn pair(&mut self, pairing: Pairing);
}

impl<T: Reader> RawReader for Edge<T> {
    fn pair(&mut self, pairing: Pairing) {
        self.call(|reader| reader.pair(pairing));
    }

    #[inline]
    fn drain(&mut self, from: PeerId, inbox: &mut Inbox<'_>) -> Padded<Drained> {
        let broken = Drained {
            entries: 0,
            wake_peer: false,
            corrupt: true,
        };
        self.call(|reader| reader.drain(from, inbox))
            .unwrap_or(broken)
            .into()
    }

    fn arm(&mut self) -> Armed {
        self.call(T::arm).unwrap_or(Armed::Closed)
    }

    fn disarm(&mut self) {
        self.call(T::disarm);
    }

    fn close(&mut self) -> bool {
        self.call(T::close).unwrap_or(true)
    }
}

/// A fifo's writing end, as a btl sees it. [`Writer`] documents the methods.
#[repr(transparent)]
#[derive(StableAbi)]
pub struct WriterModule(RawWriter_TO<'static, RBox<()>>);

#[allow(missing_docs)]
impl WriterModule {
    /// Wraps a writing end.
    pub fn new(writer: impl Writer) -> Self {
        Self(RawWriter_TO::from_value(Edge::new(writer), TD_Opaque))
    }

    pub fn max_payload(&self) -> usize {
        self.0.max_payload()
    }

    #[inline]
    pub fn push(&mut self, header: Header, payload: &[u8]) -> Pushed {
        self.0.push(header, payload.into())
    }

    pub fn push_packed(&mut self, header: Header, payload: &Packer<'_>) -> Option<Pushed> {
        self.0.push_packed(header, payload).into()
    }

    pub fn pair(&mut self, pairing: Pairing) {
        self.0.pair(pairing);
    }

    pub fn arm(&mut self) -> Armed {
        self.0.arm()
    }

    pub fn disarm(&mut self) {
        self.0.disarm();
    }

    pub fn close(&mut self) -> bool {
        self.0.close()
    }
}

/// A fifo's reading end, as a btl sees it. [`Reader`] documents the methods.
#[repr(transparent)]
#[derive(StableAbi)]
pub struct ReaderModule(RawReader_TO<'static, RBox<()>>);

#[allow(missing_docs)]
impl ReaderModule {
    /// Wraps a reading end.
    pub fn new(reader: impl Reader) -> Self {
        Self(RawReader_TO::from_value(Edge::new(reader), TD_Opaque))
    }

    #[inline]
    pub fn drain(&mut self, from: PeerId, inbox: &mut Inbox<'_>) -> Drained {
        *self.0.drain(from, inbox)
    }

    /// # Safety
    /// Only the four ends of the pair write the memory, as the reader lends payloads where they lie.
    pub unsafe fn pair(&mut self, pairing: Pairing) {
        self.0.pair(pairing);
    }

    pub fn arm(&mut self) -> Armed {
        self.0.arm()
    }

    pub fn disarm(&mut self) {
        self.0.disarm();
    }

    pub fn close(&mut self) -> bool {
        self.0.close()
    }
}

/// A fifo component's entry points.
#[repr(C)]
#[derive(StableAbi)]
pub struct Entry {
    writer: extern "C" fn(Values<'_>, WriteRegion, ReadRegion) -> RResult<WriterModule, Error>,
    reader: extern "C" fn(Values<'_>, ReadRegion, WriteRegion) -> RResult<ReaderModule, Error>,
    spare: Spare<32>,
}

impl Interface for Entry {
    const FRAMEWORK: &str = "fifo";
}

extern "C" fn writer<T: Fifo>(
    values: Values<'_>,
    entries: WriteRegion,
    credits: ReadRegion,
) -> RResult<WriterModule, Error> {
    values.open(|params| T::writer(params, entries, credits).map(WriterModule::new))
}

extern "C" fn reader<T: Fifo>(
    values: Values<'_>,
    entries: ReadRegion,
    credits: WriteRegion,
) -> RResult<ReaderModule, Error> {
    values.open(|params| T::reader(params, entries, credits).map(ReaderModule::new))
}

impl Component {
    /// The component for a fifo's type.
    pub fn fifo<T: Fifo>() -> Self {
        Self::new(Entry {
            writer: writer::<T>,
            reader: reader::<T>,
            spare: Spare::ZERO,
        })
    }

    /// Opens a fifo's writing end.
    pub fn open_fifo_writer(
        &self,
        values: &[Value],
        entries: WriteRegion,
        credits: ReadRegion,
    ) -> Result<WriterModule> {
        let open = self.entry::<Entry>()?.writer;
        Values::with(values, |values| open(values, entries, credits)).into()
    }

    /// Opens a fifo's reading end.
    pub fn open_fifo_reader(
        &self,
        values: &[Value],
        entries: ReadRegion,
        credits: WriteRegion,
    ) -> Result<ReaderModule> {
        let open = self.entry::<Entry>()?.reader;
        Values::with(values, |values| open(values, entries, credits)).into()
    }
}
