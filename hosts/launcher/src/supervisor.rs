//! Watches over a job on this host, from its first process to its last.
//!
//! One thread sleeps on one wait set, and wakes only for a request, a signal or a deadline.

use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::Result;
use mica_launch::monitor::Notice;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitStatus, getpid, kill_process};

use crate::descendants::{self, Descendants};
use crate::hang_report::Inquiry;
use crate::job::Job;
use crate::notices::Notices;
use crate::other_mpi::OtherMpiWatch;
use crate::outcome::{Failure, Fault};
use crate::output::{Output, OutputBuilder, time_until};
use crate::placement;
use crate::pmi_server::{Answer, PmiServer, Stage};
use crate::rank::Rank;
use crate::signals::Signals;
use crate::spawn::Spawner;

/// How long what the ranks leave behind has to end by itself.
pub(crate) const GRACE: Duration = Duration::from_secs(1);

// What an event is about: its kind in the high half, and an index in the low half.
const SIGNAL: u64 = 0;
const PMI: u64 = 1;
const MONITOR: u64 = 2;
const RELAY: u64 = 3;

/// The phases of a job, in their order. Any but the first and the last may be left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Running,
    /// The ranks have finished; what they left in the background may finish too.
    Lingering,
    Terminating,
    Killing,
    /// No process is left, and the last output is being written.
    Flushing,
    Done,
}

/// Runs the job to its end, and gives the exit status.
pub(crate) fn run(job: &Job) -> Result<u8> {
    let signals = Signals::watch()?;
    let descendants = Descendants::adopt_orphans()?;
    let mut output = OutputBuilder::new(job.flags.style(), job.size)?;
    let spawner = Spawner::new(job, &output, signals.original_mask)?;

    let mut ranks = Vec::new();
    let started = (0..job.size).try_for_each(|rank| {
        if job.flags.report_bindings {
            let processors = job.placement.processors_of(rank);
            eprintln!("{}", placement::describe(rank, processors.as_deref()));
        }
        ranks.push(spawner.spawn(job, rank, &mut output)?);
        anyhow::Ok(())
    });
    let mut supervisor = Supervisor::new(job, ranks, signals, descendants, output.start()?)?;
    if let Err(error) = started {
        supervisor.fail(Failure::Start(error));
    }
    while supervisor.phase != Phase::Done {
        supervisor.advance();
        supervisor.wait()?;
    }
    Ok(supervisor.failure.as_ref().map_or(0, Failure::status))
}

struct Supervisor<'a> {
    job: &'a Job,
    ranks: Vec<Rank>,
    server: PmiServer,
    signals: Signals,
    descendants: Descendants,
    output: Output,
    wait_set: OwnedFd,
    phase: Phase,
    /// When the phase is over, whatever happens.
    deadline: Option<Instant>,
    failure: Option<Failure>,
    /// Ranks that were already dying when the failure was seen, and so may be its cause.
    suspects: Vec<u32>,
    /// The first rank that has exited in good order.
    first_gone: Option<u32>,
    notices: Notices,
    other_mpi: OtherMpiWatch,
}

impl<'a> Supervisor<'a> {
    fn new(
        job: &'a Job,
        ranks: Vec<Rank>,
        signals: Signals,
        descendants: Descendants,
        output: Output,
    ) -> io::Result<Self> {
        let wait_set = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let watch = |source, kind: u64, index: u64, flags| {
            let data = EventData::new_u64(kind << 32 | index);
            epoll::add(&wait_set, source, data, EventFlags::IN | flags)
        };
        watch(signals.as_fd(), SIGNAL, 0, EventFlags::empty())?;
        for (index, ending) in (0..).zip(output.endings()) {
            watch(ending, RELAY, index, EventFlags::ONESHOT)?;
        }
        for (index, rank) in (0..).zip(&ranks) {
            for (kind, socket) in [(PMI, &rank.pmi), (MONITOR, &rank.monitor)] {
                if let Some(socket) = socket {
                    watch(socket.as_fd(), kind, index, EventFlags::empty())?;
                }
            }
        }
        let app_numbers = (0..job.size).map(|rank| job.app_number(rank)).collect();
        Ok(Self {
            job,
            ranks,
            server: PmiServer::new(app_numbers, job.universe_size()),
            signals,
            descendants,
            output,
            wait_set,
            phase: Phase::Running,
            deadline: job.flags.deadline(),
            failure: None,
            suspects: Vec::new(),
            first_gone: None,
            notices: Notices::default(),
            other_mpi: OtherMpiWatch::new(job.size as usize),
        })
    }

    /// Sleeps until something happens, and deals with it.
    fn wait(&mut self) -> io::Result<()> {
        if self.phase == Phase::Done {
            return Ok(());
        }
        let deadline = self
            .notices
            .inquiry
            .as_ref()
            .map(|it| it.deadline)
            .or(self.deadline);
        let mut events = Vec::with_capacity(64);
        let timeout = time_until(deadline.into_iter().chain(self.other_mpi.next_look).min());
        match epoll::wait(
            &self.wait_set,
            spare_capacity(&mut events),
            timeout.as_ref(),
        ) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        for event in events {
            let (kind, index) = (event.data.u64() >> 32, event.data.u64() as u32);
            match kind {
                SIGNAL => self.handle_signals(),
                PMI => self.serve(index),
                MONITOR => self.read_notices(index),
                _ => self.join_relay(index as usize),
            }
        }
        Ok(())
    }

    /// Moves on to the phase that the clock and the living processes call for.
    fn advance(&mut self) {
        let is_late = self.deadline.is_some_and(|it| it <= Instant::now());
        if self.phase == Phase::Running && is_late {
            self.inquire();
        }
        let pids = (0..).zip(self.ranks.iter().map(|rank| rank.pid));
        if let Some(warning) = self.other_mpi.look(pids) {
            self.output.say(&warning);
        }
        let finished_inquiry = self.notices.inquiry.take_if(|inquiry| inquiry.is_over());
        if let Some(rank) = self.first_gone.filter(|_| self.server.has_open_barrier()) {
            self.blame(rank, Fault::Missed);
        }
        match self.phase {
            Phase::Running if is_late && finished_inquiry.is_some() => {
                self.fail(Failure::Timeout(self.job.flags.timeout.unwrap_or_default()));
            }
            Phase::Lingering | Phase::Terminating if is_late => self.end_sooner(),
            Phase::Flushing if is_late || self.output.is_finished() => self.phase = Phase::Done,
            _ => {}
        }
        if let Some(inquiry) = finished_inquiry {
            self.output.say(&inquiry.report());
        }
        if self.phase < Phase::Flushing && self.ranks.iter().all(|rank| rank.pid.is_none()) {
            if self.descendants.children().is_empty() {
                self.conclude();
            } else if self.phase == Phase::Running {
                self.enter(Phase::Lingering, Some(GRACE));
            }
        }
    }

    fn enter(&mut self, phase: Phase, limit: Option<Duration>) {
        tracing::debug!(target: "mca_launch", ?phase, "the job enters a phase");
        self.phase = phase;
        self.deadline = limit.map(|limit| Instant::now() + limit);
        self.notices.inquiry = None;
    }

    /// Takes the next, harsher step towards the end.
    fn end_sooner(&mut self) {
        match self.phase {
            Phase::Running | Phase::Lingering => {
                self.enter(Phase::Terminating, Some(self.job.grace));
                self.signal_all(Signal::TERM);
                self.signal_all(Signal::CONT);
            }
            Phase::Terminating | Phase::Killing => {
                self.enter(Phase::Killing, None);
                self.signal_all(Signal::KILL);
            }
            Phase::Flushing | Phase::Done => self.phase = Phase::Done,
        }
    }

    /// Prints the report and the reason for a failure, now that no process is left.
    fn conclude(&mut self) {
        // Whoever ends a job does not want to wait for a reader that may never read.
        let is_urgent = matches!(
            self.failure,
            Some(Failure::Timeout(_) | Failure::Interrupted(_))
        );
        self.enter(Phase::Flushing, is_urgent.then_some(GRACE));
        if self.job.flags.report && !matches!(self.failure, Some(Failure::Start(_))) {
            self.output.say(&self.notices.traffic.to_string());
        }
        if let Some(message) = self.failure.as_ref().and_then(|it| it.message(self.job)) {
            self.output.say(&format!("mica: {message}"));
        }
        self.output.finish();
        if self.output.is_finished() {
            self.phase = Phase::Done;
        }
    }

    fn join_relay(&mut self, index: usize) {
        let Err(error) = self.output.join(index) else {
            return;
        };
        let failure = Failure::Output(error);
        // After `conclude`, no relay is left to carry the message.
        if self.phase == Phase::Flushing
            && let Some(message) = failure.message(self.job)
        {
            let _ = writeln!(io::stderr(), "mica: {message}");
        }
        self.fail(failure);
    }

    /// Ends the job, unless it has already failed.
    fn fail(&mut self, failure: Failure) {
        if self.failure.is_none() {
            self.failure = Some(failure);
            if self.phase < Phase::Terminating {
                self.end_sooner();
            }
        }
    }

    /// Ends the job for a rank's fault, or corrects the blame if this rank was first after all.
    fn blame(&mut self, rank: u32, fault: Fault) {
        match &self.failure {
            None => {
                let ranks = (0..).zip(&self.ranks);
                let dying = ranks.filter(|(_, rank)| rank.pid.is_some_and(descendants::is_exiting));
                self.suspects = dying.map(|(number, _)| number).collect();
                // A rank that aborts and exits at once is judged by the abort.
                self.suspects.retain(|&suspect| suspect != rank);
                self.fail(Failure::Rank(rank, fault));
            }
            Some(Failure::Rank(_, earlier))
                if self.suspects.contains(&rank) && fault.precedence() > earlier.precedence() =>
            {
                self.failure = Some(Failure::Rank(rank, fault));
            }
            Some(_) => {}
        }
    }

    fn signal_all(&self, signal: Signal) {
        self.ranks.iter().for_each(|rank| rank.signal(signal));
        for child in self.descendants.children() {
            if self.rank_of(child).is_none() {
                // It fails only if the process has become another user's.
                let _ = kill_process(child, signal);
            }
        }
    }

    fn rank_of(&self, pid: Pid) -> Option<u32> {
        let index = self.ranks.iter().position(|rank| rank.pid == Some(pid))?;
        Some(index as u32)
    }

    fn handle_signals(&mut self) {
        while let Some(signal) = self.signals.take() {
            match signal {
                libc::SIGCHLD => self.reap(),
                libc::SIGUSR1 => {
                    self.inquire();
                    self.descendants.signal_if_handled(Signal::USR1);
                }
                libc::SIGALRM => self.signal_all(Signal::ALARM),
                libc::SIGUSR2 => self.signal_all(Signal::USR2),
                libc::SIGTSTP => {
                    self.signal_all(Signal::STOP);
                    // This returns when the shell lets us go on.
                    let _ = kill_process(getpid(), Signal::STOP);
                    self.signal_all(Signal::CONT);
                }
                libc::SIGTTIN | libc::SIGURG => {}
                _ => {
                    self.failure.get_or_insert(Failure::Interrupted(signal));
                    self.end_sooner();
                }
            }
        }
    }

    fn reap(&mut self) {
        while let Some((pid, status)) = self.descendants.reap() {
            if let Some(rank) = self.rank_of(pid) {
                self.handle_exit(rank, status);
            }
        }
        if self.phase == Phase::Killing {
            // The dead may have left us orphans.
            self.signal_all(Signal::KILL);
        }
    }

    fn handle_exit(&mut self, rank: u32, status: WaitStatus) {
        self.read_notices(rank);
        self.serve(rank);
        let is_in_job = matches!(self.server.stage(rank), Stage::Joined | Stage::AtBarrier);
        let fault = Fault::of_exit(status, is_in_job);
        tracing::info!(target: "mca_launch", rank, ?fault, "a rank has ended");
        match fault {
            Some(fault) => self.blame(rank, fault),
            None => self.first_gone = self.first_gone.or(Some(rank)),
        }
        self.ranks[rank as usize].pid = None;
    }

    fn inquire(&mut self) {
        if self.phase == Phase::Running && self.notices.inquiry.is_none() {
            self.notices.inquiry = Some(Inquiry::begin(&self.ranks, &self.server));
        }
    }

    /// Answers a rank's PMI requests.
    fn serve(&mut self, rank: u32) {
        while let Some(request) = self.ranks[rank as usize].take_request() {
            let pid = self.ranks[rank as usize].pid;
            if let Some(warning) = self.other_mpi.check_request(rank, pid, &request) {
                self.output.say(&warning);
            }
            let sent = match self.server.answer(rank, &request) {
                Answer::Reply(line) => self.ranks[rank as usize].reply(&line),
                Answer::Broadcast(line) => self.ranks.iter().try_for_each(|it| it.reply(line)),
                Answer::Wait => Ok(()),
                Answer::Fail(fault) => {
                    // The rank sends its reason before the request that fails.
                    self.read_notices(rank);
                    // Where several fail at once, the last line names the one whose error is shown.
                    let first_to_report = self
                        .notices
                        .first_to_report
                        .filter(|_| matches!(fault, Fault::Aborted(_)));
                    return self.blame(first_to_report.unwrap_or(rank), fault);
                }
            };
            if sent.is_err() {
                let fault = Fault::BadRequest("one of many whose replies it never read".into());
                return self.blame(rank, fault);
            }
        }
    }

    /// Takes in a rank's notices.
    fn read_notices(&mut self, rank: u32) {
        while let Some(notice) = self.ranks[rank as usize].take_notice() {
            // An error after the job's failure only follows from that.
            let is_late = self.failure.is_some() && matches!(notice, Notice::Error(_));
            if !is_late && let Some(text) = self.notices.record(rank, notice) {
                self.output.say(&text);
            }
        }
    }
}
