//! Which fault hits which fragment and transfer, as a function of the seed.

use std::time::Duration;

use fastrand::Rng;

use crate::params::Config;

/// What happens to one fragment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Refuse,
    Delay(Duration),
    Interrupt,
    Lose,
}

/// The faults on the way from one process to another. Each fragment draws once, however often it
/// is offered, so timing does not change which are hit.
pub struct Schedule {
    fragments: Rng,
    transfers: Rng,
    drawn: u64,
}

impl Schedule {
    pub fn new(seed: u64, from: u64, to: u64) -> Self {
        let mix = |seed: u64, with: u64| Rng::with_seed(seed ^ with).u64(..);
        let mut fragments = Rng::with_seed(mix(mix(mix(seed, 0), from), to));
        Self {
            transfers: fragments.fork(),
            fragments,
            drawn: 0,
        }
    }

    /// The fault of the next fragment, if it has one.
    pub fn next_fragment(&mut self, config: &Config) -> Option<Fault> {
        self.drawn += 1;
        let random = &mut self.fragments;
        if config.lose_after > 0 && self.drawn > config.lose_after {
            Some(Fault::Lose)
        } else if one_in(config.interrupt.into(), random) {
            Some(Fault::Interrupt)
        } else if one_in(config.delay.into(), random) {
            let micros = random.u64(..=config.max_delay);
            Some(Fault::Delay(Duration::from_micros(micros)))
        } else {
            one_in(config.refuse.into(), random).then_some(Fault::Refuse)
        }
    }

    /// Whether a transfer fails now. Each is asked about twice, at its start and at its end.
    pub fn fails_transfer(&mut self, config: &Config) -> bool {
        one_in(
            (2 * u64::from(config.fail_rma)).saturating_sub(1),
            &mut self.transfers,
        )
    }
}

fn one_in(count: u64, random: &mut Rng) -> bool {
    count > 0 && random.u64(..count) == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn faults(seed: u64, from: u64, to: u64) -> Vec<Option<Fault>> {
        let config = Config {
            seed,
            btls: Vec::new(),
            refuse: 10,
            delay: 0,
            max_delay: 0,
            interrupt: 0,
            fail_rma: 0,
            lose_after: 10_000,
        };
        let mut schedule = Schedule::new(seed, from, to);
        (0..=10_000)
            .map(|_| schedule.next_fragment(&config))
            .collect()
    }

    #[test]
    fn the_seed_and_the_link_decide_which_fragments_are_hit() {
        let first = faults(1, 0, 1);
        assert_eq!(first, faults(1, 0, 1));
        for other in [faults(2, 0, 1), faults(1, 1, 0), faults(0, 1, 1)] {
            assert_ne!(first, other);
        }
        let count = |fault| first.iter().filter(|&&it| it == Some(fault)).count();
        assert!((900..1100).contains(&count(Fault::Refuse)));
        assert_eq!((count(Fault::Lose), first[10_000]), (1, Some(Fault::Lose)));
    }
}
