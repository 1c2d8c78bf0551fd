//! Flow control for eager messages, which bounds the memory that unexpected ones take.
//!
//! Each sender starts with an equal share of half the receiver's budget as *credit*. An eager message
//! spends some, and the receiver gives that back once the message is received. A sender that runs out
//! asks for a loan from what the others are not borrowing. Only if that is refused do its messages
//! go by rendezvous.

use std::time::{Duration, Instant};

use mica_framework::JobInfo;
use mica_framework::mtl::prelude::*;

use crate::params::Config;
use crate::state::State;
use crate::store;
use crate::wire::{Kind, Words};

/// How long a refused sender waits before it says why.
const WARN_AFTER: Duration = Duration::from_secs(5);

/// The receiver's side.
pub struct Budget {
    /// Each sender's first credit.
    pub share: usize,
    /// What can still be lent.
    unlent: usize,
    /// The peer that last refused a loan, since when, and the send that had to wait for that.
    refusal: Option<(PeerId, Instant, OperationId)>,
    has_warned: bool,
}

impl Budget {
    pub fn new(config: &Config, job: &JobInfo) -> Self {
        let share = config.share(job);
        Self {
            share,
            unlent: config.unexpected_budget.0.saturating_sub(share),
            refusal: None,
            has_warned: false,
        }
    }
}

/// The sender's side, for one peer.
#[derive(Default)]
pub struct Credit {
    balance: usize,
    /// This side's share of the peer's budget.
    share: usize,
    loan: Loan,
}

#[derive(Default, PartialEq)]
enum Loan {
    #[default]
    None,
    /// For this many bytes.
    Asked(usize),
    /// The sends that are queued go by rendezvous, unless the balance covers them.
    Refused,
}

impl Credit {
    pub fn open(&mut self, share: usize) {
        self.share = share;
        self.add(share);
    }

    pub fn add(&mut self, amount: usize) {
        self.balance = self.balance.saturating_add(amount);
    }

    #[inline(always)]
    pub fn covers(&self, len: usize) -> bool {
        store::cost(len) <= self.balance
    }

    /// Pays for a message that it [covers](Self::covers).
    #[inline(always)]
    pub fn spend(&mut self, len: usize) {
        self.balance -= store::cost(len);
    }

    /// No send is queued, so a later one may ask again.
    pub fn forget_refusal(&mut self) {
        if self.loan == Loan::Refused {
            self.loan = Loan::None;
        }
    }
}

impl State {
    /// The credit does not cover the peer's oldest queued send. Asks for enough for all that are
    /// queued, and says whether there is an answer to wait for.
    #[cold]
    pub fn borrow(&mut self, to: PeerId) -> bool {
        let peer = self.peer(to);
        if peer.credit.loan == Loan::None {
            let sizes = peer.sends.iter().map(Outgoing::size);
            let needed = sizes
                .filter(|&len| len <= peer.eager_limit)
                .map(store::cost);
            let amount = needed.sum::<usize>().max(peer.credit.share / 4);
            peer.credit.loan = Loan::Asked(amount);
            self.queue_control(to, Kind::Borrow, amount as u64, Words::default());
        }
        matches!(self.peer(to).credit.loan, Loan::Asked(_))
    }

    pub fn on_borrow(&mut self, from: PeerId, amount: usize) {
        let freed = self.repay(from);
        let lent = amount.saturating_sub(freed).min(self.budget.unlent);
        self.budget.unlent -= lent;
        self.peer(from).debt += lent;
        self.queue_control(from, Kind::Loan, (freed + lent) as u64, Words::default());
    }

    pub fn on_loan(&mut self, from: PeerId, amount: usize) {
        let peer = self.enlist(from);
        peer.credit.add(amount);
        let asked = std::mem::take(&mut peer.credit.loan);
        if matches!(asked, Loan::Asked(asked) if amount < asked)
            && let Some(send) = peer.sends.front()
            && send.size() <= peer.eager_limit
            && !peer.credit.covers(send.size())
        {
            peer.credit.loan = Loan::Refused;
            self.budget.refusal = Some((from, Instant::now(), send.id()));
        }
    }

    /// An eager message has left the budget. Its sender is told for each quarter of its share.
    #[inline(always)]
    pub fn free(&mut self, from: PeerId, len: usize) {
        let Some(peer) = self.peers.get_mut(from) else {
            return;
        };
        peer.freed += store::cost(len);
        if peer.freed >= self.budget.share / 4 {
            self.return_credit(from);
        }
    }

    #[cold]
    pub fn return_credit(&mut self, to: PeerId) {
        match self.repay(to) as u64 {
            0 => {}
            freed => self.queue_control(to, Kind::Credit, freed, Words::default()),
        }
    }

    /// Pays the peer's debt from what it has had freed, and returns the rest.
    fn repay(&mut self, from: PeerId) -> usize {
        let peer = self.peer(from);
        let freed = std::mem::take(&mut peer.freed);
        let repaid = freed.min(peer.debt);
        peer.debt -= repaid;
        self.budget.unlent += repaid;
        freed - repaid
    }

    /// A peer that is lost will not use what is left of its loan.
    pub fn forgive(&mut self, peer: PeerId) {
        self.budget.unlent += std::mem::take(&mut self.peer(peer).debt);
    }

    /// Says once why a send has been waiting: a program that counts on buffering is now stuck.
    pub fn warn_of_refusal(&mut self, wait: &mut WaitSet) {
        let Some((peer, since, id)) = self.budget.refusal.filter(|_| !self.budget.has_warned)
        else {
            return;
        };
        if let Some(rest) = WARN_AFTER.checked_sub(since.elapsed()) {
            return wait.within(rest);
        }
        self.budget.refusal = None;
        if self.rendezvous.sends.values().any(|it| it.send.id() == id) {
            self.budget.has_warned = true;
            let peer = self.name_of(peer);
            self.host.warn(&format!(
                "a small send to {peer} has waited {WARN_AFTER:?} for its receive, because the receiver's \
                 budget for unmatched messages is used up. Receive sooner, or raise \
                 mtl_soft_unexpected_budget",
            ));
        }
    }
}
