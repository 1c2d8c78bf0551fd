//! A send or a receive in device memory, as the mtl takes it.

mod ipc;
mod pipeline;

use mica_framework::mtl::{Buffer, DeviceCursor, IpcKey, IpcStep};
use mica_framework::{Error, Result};

use crate::copy;
use crate::gpu::{Gpu, Scratch};
use crate::layout::{Layout, Place};
use pipeline::Pipeline;

struct Message<L> {
    layout: L,
    place: Place,
    len: usize,
    pipeline: Option<Pipeline>,
    /// The packed copy that the peer may be reading.
    exported: Option<Scratch>,
    failure: Option<Error>,
}

/// The first `len` packed bytes of a buffer that lies in `place`.
///
/// # Safety
/// The result starts one operation, and the buffer is valid for that until it has ended.
pub unsafe fn message(layout: impl Layout + Send + 'static, place: Place, len: usize) -> Buffer {
    let message = Message {
        layout,
        place,
        len,
        pipeline: None,
        exported: None,
        failure: None,
    };
    // SAFETY: it starts one operation.
    unsafe { Buffer::on_device(message, len) }
}

impl<L: Layout> Message<L> {
    fn gpu(&self) -> Option<&'static Gpu> {
        match self.place {
            Place::Device(allocation) => Gpu::of(&allocation).ok(),
            _ => None,
        }
    }

    /// Pinned buffers are taken only once bytes move, so a posted receive holds none.
    fn start_pipeline(&mut self, piece: usize) {
        if self.pipeline.is_none() && piece < self.len {
            self.pipeline = self.gpu().and_then(Pipeline::new);
        }
    }

    fn note(&mut self, outcome: Result<()>) {
        self.failure = self.failure.take().or(outcome.err());
    }
}

impl<L: Layout + Send + 'static> DeviceCursor for Message<L> {
    fn pack(&mut self, offset: usize, into: &mut [u8]) {
        self.start_pipeline(into.len());
        // SAFETY: the buffer is valid until `finish`, and the framework keeps pieces within it.
        let outcome = unsafe {
            match &mut self.pipeline {
                Some(pipeline) => pipeline.read(&self.layout, self.len, offset, into),
                None => copy::pack(&self.layout, self.place, offset, into),
            }
        };
        if outcome.is_err() {
            // Or the peer would get whatever the transport's buffer last held.
            into.fill(0);
        }
        self.note(outcome);
    }

    fn unpack(&mut self, offset: usize, from: &[u8]) {
        self.start_pipeline(from.len());
        // SAFETY: as for `pack`.
        let outcome = unsafe {
            match &mut self.pipeline {
                Some(pipeline) => pipeline.write(&self.layout, offset, from),
                None => copy::unpack(&self.layout, self.place, offset, from),
            }
        };
        self.note(outcome);
    }

    fn ipc(&mut self, is_send: bool, len: usize, theirs: Option<&IpcKey>) -> IpcStep {
        let Some(gpu) = self.gpu().filter(|gpu| gpu.open.config.ipc) else {
            return IpcStep::Refused;
        };
        let side = ipc::Side {
            gpu,
            layout: &self.layout,
            len,
        };
        let theirs = theirs.map(|key| zerocopy::transmute!(key.0));
        // SAFETY: the buffer is valid until `finish`, and the key is the other side's.
        let step = unsafe {
            match theirs {
                None => Ok(side.invite()),
                Some(theirs) if is_send => side.answer(&theirs, &mut self.exported),
                Some(theirs) => side.fetch(&theirs),
            }
        };
        step.unwrap_or_else(|cause| {
            tracing::debug!("a message goes through the host instead: {cause}");
            IpcStep::Refused
        })
    }

    fn finish(mut self) -> Result<()> {
        if let Some(pipeline) = self.pipeline.take() {
            // SAFETY: the buffer is valid until this returns.
            self.note(unsafe { pipeline.finish(&self.layout) });
        }
        self.failure.map_or(Ok(()), Err)
    }
}
