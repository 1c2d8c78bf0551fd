//! Takes receives back from the provider: to cancel them, to fail them, or for the host to fill.

use std::time::{Duration, Instant};

use mica_framework::mtl::prelude::*;

use crate::endpoint::Token;
use crate::module::{Ofi, Request};
use crate::receive::{Receive, Step};

/// A provider says nothing when a receive has matched and so cannot be cancelled. After this long
/// without its answer, that is assumed.
const CANCEL_TIME: Duration = Duration::from_millis(50);

impl Ofi {
    /// Ends a receive, unless the provider has matched it.
    pub fn withdraw(&mut self, token: Token) {
        let Request::Receive(receive) = &mut self.requests[token] else {
            return;
        };
        receive.is_recalled = false;
        match receive.step {
            Step::Claimed(_) => {}
            _ if receive.is_posted => self.endpoint.cancel(token),
            _ => {
                self.receives.dequeue(token);
                self.on_cancelled(token);
            }
        }
    }

    #[cold]
    pub fn on_cancelled(&mut self, token: Token) {
        if matches!(&self.requests[token], Request::Receive(it) if it.is_recalled) {
            return self.receives.backlog.push_front(token);
        }
        let Request::Receive(receive) = self.requests.remove(token) else {
            return;
        };
        if receive.is_doomed {
            let loss = self.loss_of(receive.source(self));
            receive.flat.into_handle().fail(loss);
        } else {
            receive.flat.into_handle().cancelled();
        }
    }

    /// Takes out the oldest unmatched receive that fits the message.
    pub fn recall(&mut self, message: &Envelope) -> Result<Option<Incoming>> {
        let fitting = self
            .requests
            .iter()
            .filter_map(|(token, request)| match request {
                Request::Receive(it) if it.flat.envelope().matches(message) => {
                    Some((it.order, token))
                }
                _ => None,
            });
        let mut fitting: Vec<_> = fitting.collect();
        fitting.sort_unstable();
        for (order, token) in fitting {
            if let Some(receive) = self
                .unmatched_receive(token, order)
                .filter(|it| it.is_posted)
            {
                receive.is_recalled = true;
                self.endpoint.cancel(token);
                let deadline = Instant::now() + CANCEL_TIME;
                while self
                    .unmatched_receive(token, order)
                    .is_some_and(|it| it.is_posted)
                    && (self.take_completions()? || Instant::now() < deadline)
                {}
            }
            if self
                .unmatched_receive(token, order)
                .is_some_and(|it| !it.is_posted)
                && let Request::Receive(receive) = self.requests.remove(token)
            {
                self.receives.dequeue(token);
                return Ok(Some(receive.flat.into_handle()));
            }
        }
        Ok(None)
    }

    /// Completions end requests, and a token may then be given to another.
    fn unmatched_receive(&mut self, token: Token, order: u64) -> Option<&mut Receive> {
        match self.requests.get_mut(token)? {
            Request::Receive(it) if it.order == order && it.is_unmatched() => Some(it),
            _ => None,
        }
    }
}
