//! Carries the ranks' output to ours, a whole line at a time.
//!
//! Each of our two streams has a thread of its own, or one between them if they are the same
//! file. A slow reader therefore holds up only the ranks that write, and never the supervisor.

mod relay;
mod style;

use std::fs::{self, File};
use std::io::{self, IsTerminal, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions, OutputModes};

pub(crate) use relay::time_until;
use relay::{Relay, Source};
pub(crate) use style::Style;

/// The relays, while ranks are being started.
pub(crate) struct OutputBuilder {
    style: Style,
    /// Standard output's first, standard error's last.
    relays: Vec<Relay>,
}

impl OutputBuilder {
    pub fn new(style: Style, ranks: u32) -> io::Result<Self> {
        let (out, err) = (io::stdout(), io::stderr());
        let identity = |it: BorrowedFd| rustix::fs::fstat(it).map(|it| (it.st_dev, it.st_ino));
        let mut sinks = vec![out.as_fd()];
        if identity(out.as_fd()) != identity(err.as_fd()) {
            sinks.push(err.as_fd());
        }
        let relay = |sink: BorrowedFd| Ok(Relay::new(sink.try_clone_to_owned()?, &style, ranks));
        let relays = sinks.into_iter().map(relay).collect::<io::Result<_>>()?;
        Ok(Self { style, relays })
    }

    /// The most descriptors that this keeps open for each rank.
    pub fn descriptors_per_rank(&self) -> u64 {
        if self.style.file.is_some() { 4 } else { 2 }
    }

    /// Makes the standard output and standard error of `rank`.
    pub fn connect(&mut self, rank: u32) -> Result<[OwnedFd; 2]> {
        let out = self.add_source(0, rank, "out")?;
        let keeps_apart = self.relays.len() > 1 || self.style.tag || self.style.file.is_some();
        // One pipe for both, where nothing tells them apart, keeps the rank's lines in order.
        let err = match keeps_apart && !self.style.merge {
            true => self.add_source(self.relays.len() - 1, rank, "err")?,
            false => out.try_clone()?,
        };
        Ok([out, err])
    }

    fn add_source(&mut self, relay: usize, rank: u32, stream: &str) -> Result<OwnedFd> {
        let file = self.style.file.as_deref();
        let file = file
            .map(|stem| create_file(stem, rank, stream))
            .transpose()?;
        let file = match file {
            Some(file) if self.style.no_copy => return Ok(file.into()),
            file => file,
        };
        // Programs print line by line only to a terminal, so they get one if the user has one.
        let is_watched = relay == 0 && io::stdout().is_terminal();
        let (ours, theirs) = match is_watched.then(open_terminal) {
            Some(Ok(ends)) => ends,
            _ => io::pipe().map(|(ours, theirs)| (ours.into(), theirs.into()))?,
        };
        let tag = self.style.tag.then(|| format!("[1,{rank}]<std{stream}>: "));
        self.relays[relay].add(Source::new(ours, tag.unwrap_or_default(), file));
        Ok(theirs)
    }

    /// Starts the threads.
    pub fn start(self) -> io::Result<Output> {
        let streams = self.relays.into_iter().map(|mut relay| {
            let (reader, own_lines) = io::pipe()?;
            let (ended, running) = io::pipe()?;
            let thread = thread::Builder::new().spawn(move || {
                let result = relay.run(reader.into());
                drop(running);
                // The pipes stay open, lest ranks die of SIGPIPE and be blamed for it.
                (result, relay)
            })?;
            Ok(Stream {
                own_lines: Some(own_lines),
                ended,
                thread: Some(thread),
                _stopped: None,
            })
        });
        streams.collect::<io::Result<_>>().map(Output)
    }
}

/// The running relays.
pub(crate) struct Output(Vec<Stream>);

struct Stream {
    /// Carries the supervisor's own lines. Closing it tells the relay to finish.
    own_lines: Option<PipeWriter>,
    /// Becomes readable when the thread ends.
    ended: PipeReader,
    thread: Option<JoinHandle<(io::Result<()>, Relay)>>,
    _stopped: Option<Relay>,
}

impl Output {
    /// Writes lines to standard error, after what the ranks have written so far.
    pub fn say(&mut self, lines: &str) {
        if let Some(own_lines) = self.0.last_mut().and_then(|it| it.own_lines.as_mut()) {
            // This fails only if standard error has, and that is reported by `join`.
            let _ = own_lines.write_all(format!("{}\n", lines.trim_end()).as_bytes());
        }
    }

    /// For each relay, a descriptor that becomes readable when it is time to [`join`](Self::join) it.
    pub fn endings(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.0.iter().map(|stream| stream.ended.as_fd())
    }

    /// Tells the relays to write what is left and end.
    pub fn finish(&mut self) {
        self.0.iter_mut().for_each(|stream| stream.own_lines = None);
    }

    /// Collects the result of a relay that has ended.
    pub fn join(&mut self, index: usize) -> io::Result<()> {
        let stream = &mut self.0[index];
        let Some(Ok((result, relay))) = stream.thread.take().map(JoinHandle::join) else {
            return Err(io::Error::other("the thread that relays it has failed"));
        };
        stream._stopped = Some(relay);
        result
    }

    /// Whether every relay has been joined.
    pub fn is_finished(&self) -> bool {
        self.0.iter().all(|stream| stream.thread.is_none())
    }
}

fn create_file(stem: &Path, rank: u32, stream: &str) -> Result<File> {
    let path = stem.with_added_extension(format!("{rank}.{stream}"));
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    let file = folder.and_then(|()| File::create(&path));
    file.with_context(|| format!("cannot create {}", path.display()))
}

/// Opens a pseudo-terminal that passes bytes through unchanged: our end, then the rank's.
fn open_terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = pty::openpt(flags)?;
    pty::unlockpt(&ours)?;
    let theirs = pty::ioctl_tiocgptpeer(&ours, flags)?;
    let mut modes = termios::tcgetattr(&theirs)?;
    modes.output_modes.remove(OutputModes::OPOST);
    termios::tcsetattr(&theirs, OptionalActions::Now, &modes)?;
    termios::tcsetwinsize(&theirs, termios::tcgetwinsize(io::stdout())?)?;
    Ok((ours, theirs))
}
