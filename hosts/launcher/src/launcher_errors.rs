//! A launcher's standard error, on its way to ours.
//!
//! A thread copies it, so that a reader that never reads holds up neither signals nor a time limit.

use std::io::{self, PipeReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::thread;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

/// A socket to the copying thread. The thread sends a byte when it has seen the mark, prints what
/// it is sent after the launcher's output, and then closes the socket.
pub(crate) struct LauncherErrors(Option<UnixStream>);

impl LauncherErrors {
    pub fn relay(pipe: PipeReader, mark: String) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        thread::Builder::new().spawn(move || relay(pipe, &mark, &theirs))?;
        Ok(Self(Some(ours)))
    }

    /// Readable when [`take_mark`](Self::take_mark) should be called. `None` once all is written.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.0.as_ref().map(AsFd::as_fd)
    }

    /// Whether the mark has passed since the last call.
    pub fn take_mark(&mut self) -> bool {
        match self.0.as_mut().map(|socket| socket.read(&mut [0])) {
            Some(Ok(1)) => return true,
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => self.0 = None,
        }
        false
    }

    /// Ends the copying, and prints `message` after what the launcher has written so far.
    pub fn finish(&mut self, message: &str) {
        if let Some(socket) = &mut self.0 {
            // These fail only if standard error has.
            let _ = socket.write_all(message.as_bytes());
            let _ = socket.shutdown(Shutdown::Write);
        }
    }
}

/// After an error the pipe closes, so the launcher's next write fails as it would without us.
fn relay(mut pipe: PipeReader, mark: &str, mut socket: &UnixStream) -> io::Result<u64> {
    // One read takes all that the pipe holds.
    let mut buffer = vec![0; rustix::pipe::fcntl_getpipe_size(&pipe)?];
    // The last bytes that have passed, as a read may end within the mark.
    let mut tail = Vec::new();
    let (mut is_marked, mut is_last) = (false, false);
    // The launcher's orphans may keep the pipe open, so its end is not waited for.
    while !is_last {
        let mut both =
            [pipe.as_fd(), socket.as_fd()].map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
        retry_on_intr(|| poll(&mut both, None))?;
        let has_bytes;
        [has_bytes, is_last] = both.map(|it| !it.revents().is_empty());
        let length = if has_bytes {
            pipe.read(&mut buffer)?
        } else {
            0
        };
        is_last |= length == 0;
        tail.extend(&buffer[..length]);
        if !is_marked && String::from_utf8_lossy(&tail).contains(mark) {
            is_marked = true;
            socket.write_all(b"!")?;
        }
        tail.drain(..tail.len().saturating_sub(mark.len()));
        io::stderr().write_all(&buffer[..length])?;
    }
    io::copy(&mut socket, &mut io::stderr())
}
