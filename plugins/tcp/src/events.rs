//! What a turn of `progress` looks at: the busy connection, the epoll set and the deadlines.

use std::time::Instant;

use mica_framework::btl::Inbox;
use mica_framework::{Context, Result};
use rustix::event::epoll::EventFlags;

use crate::module::Tcp;
use crate::poller::Token;

impl Tcp {
    /// Reads the busy connection, if there is one, and returns 1 if anything happened.
    #[inline]
    pub fn read_busy(&mut self, inbox: &mut Inbox<'_>) -> Result<usize> {
        let busy = self.pace.begin_turn();
        if self.unwatched.is_some() && self.unwatched != busy {
            self.watch_all();
        }
        let Some(key) = busy else { return Ok(0) };
        let has_news = self.read(key, inbox)?;
        // News wakes any other thread that sleeps on the set, and its next sleep undoes this.
        if has_news
            && self.unwatched.is_none()
            && self.blocked == 0
            && self.pace.is_steady()
            && let Some(connection) = self.connections.get(key)
        {
            self.poller.remove(&connection.socket);
            self.unwatched = Some(key);
        }
        Ok(has_news.into())
    }

    /// Puts the busy connection back into the epoll set.
    pub fn watch_all(&mut self) {
        self.pace.unsettle();
        if let Some(key) = self.unwatched.take()
            && let Err(error) = self.poller.add(
                &self.connections[key].socket,
                Token::Connection(key),
                EventFlags::IN,
            )
        {
            self.failure = Some(error.into());
        }
    }

    /// Handles what epoll has to tell, then the deadlines.
    pub fn poll(&mut self, inbox: &mut Inbox<'_>) -> Result<usize> {
        let mut events = 0;
        self.poller.fetch().context("epoll_wait")?;
        while let Some((token, flags)) = self.poller.take() {
            events += 1;
            match token {
                Token::Listener => self.accept(inbox)?,
                Token::Unauthenticated(key) => self.read_hello(key, inbox)?,
                Token::Dial(peer) => self.send_hello(peer)?,
                Token::Connection(key) => {
                    if flags.contains(EventFlags::OUT) {
                        self.flush(key);
                    }
                    if flags != EventFlags::OUT {
                        self.read(key, inbox)?;
                    }
                }
            }
        }
        while self.acceptor.deadline().is_some_and(has_come) {
            self.acceptor.drop_oldest(&self.poller);
        }
        while let Some((_, peer)) = self.next_dial().filter(|&(due, _)| has_come(due)) {
            events += 1;
            self.dial_is_due(peer)?;
        }
        if self.check_at.is_some_and(has_come) {
            self.check_stalls(inbox)?;
        }
        if !self.moving.is_empty() {
            self.continue_moves();
        }
        if self.has_losses() {
            // The peer's last words may be on a connection that is not authenticated yet.
            self.accept(inbox)?;
            events += self.report_losses(inbox);
        }
        Ok(events)
    }

    fn accept(&mut self, inbox: &mut Inbox<'_>) -> Result<()> {
        let callers = self.acceptor.accept(&self.poller);
        let callers = callers.map_err(|error| self.shortage("accept", error))?;
        callers
            .into_iter()
            .try_for_each(|key| self.read_hello(key, inbox))
    }

    fn read_hello(&mut self, key: usize, inbox: &mut Inbox<'_>) -> Result<()> {
        match self.acceptor.read_hello(key, &self.poller) {
            Some((socket, hello)) => self.admit(socket, hello, inbox),
            None => Ok(()),
        }
    }
}

fn has_come(deadline: Instant) -> bool {
    deadline <= Instant::now()
}
