//! Sends and receives for `async` code.

use std::future::poll_fn;
use std::pin::pin;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Process;
use super::message::{check_filled, decode, encode, room_for};
use crate::request::{Direction, Pending};
use crate::{Buffer, BufferMut, Items, Result, Status, raw};

impl<Of> Process<'_, Of> {
    /// Starts a send, in the process's [mode](Self::with_mode), and returns its future.
    pub fn send_async<B: Buffer + Send + 'static>(&self, buffer: B) -> Pending<B> {
        // SAFETY: `Pending` keeps the promise for its request and buffer.
        Pending::start(
            self.comm.engine(),
            buffer,
            Direction::Send,
            |request, buffer| unsafe {
                request.start_send(
                    self.comm,
                    buffer.as_raw(),
                    self.rank,
                    self.send_tag(),
                    self.mode,
                )
            },
        )
    }

    /// Starts a receive, and returns its future.
    pub fn receive_async<B: BufferMut + Send + 'static>(&self, buffer: B) -> Pending<B> {
        // SAFETY: `Pending` keeps the promise for its request and buffer.
        Pending::start(
            self.comm.engine(),
            buffer,
            Direction::Receive,
            |request, buffer| unsafe {
                request.start_receive(
                    self.comm,
                    buffer.as_raw_mut(),
                    self.rank,
                    self.receive_tag(),
                )
            },
        )
    }

    /// Like [`receive_vec`](Self::receive_vec). It does nothing until it is polled.
    pub async fn receive_vec_async<T: Items>(self) -> Result<(Vec<T>, Status)> {
        let engine = self.comm.engine();
        let mut claim = pin!(raw::find(self.comm, self.rank, self.receive_tag(), true));
        let message =
            poll_fn(|context| engine.poll_for_executor(context, |it| claim.as_mut().poll(it)))
                .await?;
        let message = message.into_message(engine);
        let receive = Pending::start(
            engine,
            room_for(message.status()),
            Direction::Receive,
            |request, items| {
                // SAFETY: `Pending` keeps the promise for its request and buffer.
                unsafe { request.start_receive_claimed(message, items.as_raw_mut()) };
                Ok(())
            },
        );
        let (items, status) = receive.await?;
        check_filled(&items, status).map(|()| (items, status))
    }

    /// Like [`send_value`](Self::send_value). The value is serialised, and starts to leave, at once.
    pub fn send_value_async<T: Serialize + ?Sized>(
        &self,
        value: &T,
    ) -> impl Future<Output = Result<()>> + Send + use<T, Of> {
        let send = encode(value).map(|bytes| self.send_async(bytes));
        async { send?.await.map(drop) }
    }

    /// Like [`receive_value`](Self::receive_value). It does nothing until it is polled.
    pub async fn receive_value_async<T: DeserializeOwned>(self) -> Result<(T, Status)> {
        let (bytes, status) = self.receive_vec_async().await?;
        Ok((decode(&bytes, status)?, status))
    }
}
