//! The checks of a coll. All ranks of a call run in this one thread, in a seeded order, so a
//! deadlock shows at once.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

use mica_framework::coll::{Collective, Module, Services, Shape};
use mica_framework::{Error, Result};
use mica_registry::{Framework, Location, Verdict};

use crate::Check;
use crate::outcome::{Checked, Outcome, Rule, Stop};
use crate::rig::Rig;
use crate::watchdog::watched;

macro_rules! suite {
    ($($name:literal: $collective:ident,)*) => {
        const COLLECTIVES: &[Collective] = &[$(Collective::$collective),*];

        pub(crate) const SUITE: &[Check] = &[
            Check::new("offers", "it takes some calls, and answers alike each time", offers),
            $(Check::new($name, "1 to 33 ranks, many lengths, roots and operations", |rig| {
                collective(rig, Collective::$collective)
            }),)*
        ];
    };
}

suite! {
    "barrier": BARRIER,
    "bcast": BCAST,
    "reduce": REDUCE,
    "allreduce": ALLREDUCE,
    "red_scatter": REDUCE_SCATTER_BLOCK,
    "scan": SCAN,
    "exscan": EXSCAN,
    "gather": GATHER,
    "scatter": SCATTER,
    "allgather": ALLGATHER,
    "alltoall": ALLTOALL,
}

const RANKS: [usize; 10] = [1, 2, 3, 4, 5, 7, 8, 13, 16, 33];
/// The bytes in an item. It is no power of two, so that a cut within an item shows.
const ITEM: usize = 12;
const ITEMS: [usize; 6] = [1, 2, 17, 300, 6000, 90_000];
/// The most bytes in a trial, with a block for each pair of ranks. Three ranks get every length once.
const MOST_BYTES: usize = 1 << 20;

fn open(rig: &Rig) -> Checked<Module> {
    let (host, name) = (rig.host(), &rig.manifest.name);
    let mut candidates = rig.registry.candidates(Framework::COLL);
    if candidates.any(|it| it.manifest.name == *name && matches!(it.location, Location::Linked)) {
        let cause = "the suite is for plugins, and this component is part of Mica";
        return Err(Stop::Ended(Outcome::Unavailable(cause.into())));
    }
    rig.open(|| {
        let mut opened = Err(Error::failed("it was not selected"));
        let selected = rig
            .registry
            .select(Framework::COLL, *host.job(), |entrant| {
                if entrant.candidate.manifest.name == *name {
                    opened =
                        (entrant.component()).and_then(|it| it.open_coll(&entrant.values(), &host));
                    opened.as_ref().map_err(Error::clone)?;
                }
                Ok(Verdict::Chosen(String::new()))
            });
        selected.map_err(Error::failed).and(opened)
    })
}

/// The calls that are tried.
fn shapes(collective: Collective) -> impl Iterator<Item = Shape> {
    use Collective as C;
    let has_root = [C::BCAST, C::REDUCE, C::GATHER, C::SCATTER].contains(&collective);
    let lengths = if collective == C::BARRIER {
        &[0][..]
    } else {
        &ITEMS
    };
    let sizes = lengths
        .iter()
        .flat_map(|&items| RANKS.map(|ranks| (ranks, items * ITEM)));
    let variants = sizes.flat_map(move |(ranks, bytes)| {
        (0..4).map(move |variant| {
            let mut shape = Shape::new(collective, ranks, bytes);
            shape.root = if has_root {
                [0, ranks - 1, ranks / 2, 0][variant]
            } else {
                0
            };
            shape.is_commutative = variant % 2 == 0 || !is_reduction(collective);
            shape.hosts = if variant < 2 {
                1
            } else {
                ranks.div_ceil(variant - 1)
            };
            shape
        })
    });
    variants.filter(|shape| {
        let is_chosen_variant = shape.ranks == 3 && shape.hosts == 2;
        shape.ranks * shape.ranks * shape.bytes <= MOST_BYTES || is_chosen_variant
    })
}

fn is_reduction(collective: Collective) -> bool {
    use Collective as C;
    [
        C::REDUCE,
        C::ALLREDUCE,
        C::REDUCE_SCATTER_BLOCK,
        C::SCAN,
        C::EXSCAN,
    ]
    .contains(&collective)
}

fn is_offered(module: &Module, shape: Shape) -> Checked<bool> {
    Rule::Claims.call("offers", || module.offers(shape))
}

fn offers(rig: &Rig) -> Checked {
    let (module, mut takes_any) = (open(rig)?, false);
    for shape in COLLECTIVES.iter().copied().flat_map(shapes) {
        let answer = is_offered(&module, shape)?;
        let evidence = format_args!(
            "asked twice about {}, it answers differently",
            describe(&shape)
        );
        Rule::Claims.demand(is_offered(&module, shape)? == answer, evidence)?;
        takes_any |= answer;
    }
    Rule::Claims.demand(takes_any, "it declines every call that was tried")
}

fn collective(rig: &Rig, collective: Collective) -> Checked {
    let (module, mut takes_any) = (open(rig)?, false);
    for (seed, shape) in shapes(collective).enumerate() {
        if is_offered(&module, shape)? {
            takes_any = true;
            trial(&module, shape, seed as u64, true)?;
            trial(&module, shape, !seed as u64, false)?;
        }
    }
    takes_any
        .then_some(())
        .ok_or_else(|| Stop::skipped("it declines"))
}

fn describe(shape: &Shape) -> String {
    let Shape {
        collective,
        bytes,
        ranks,
        root,
        ..
    } = shape;
    let root = if *root > 0 {
        format!(" with root {root}")
    } else {
        String::new()
    };
    let operation = if shape.is_commutative {
        ""
    } else {
        ", by an operation that does not commute"
    };
    format!("{collective:?} of {bytes} bytes on {ranks} ranks{root}{operation}")
}

/// Runs one call at all its ranks. Unless sends are `eager`, each lasts until it is received.
fn trial(module: &Module, shape: Shape, seed: u64, eager: bool) -> Checked {
    let (mut random, call) = (fastrand::Rng::with_seed(seed), describe(&shape));
    let mut noise = |len| {
        let mut bytes = vec![0; len];
        random.fill(&mut bytes);
        bytes
    };
    let ranks = || 0..shape.ranks;
    let inputs = Vec::from_iter(ranks().map(|rank| noise(shape.lengths(rank).0)));
    let mut outputs = Vec::from_iter(ranks().map(|rank| noise(shape.lengths(rank).1)));
    let network = Mutex::new(Network {
        eager,
        ..Network::default()
    });
    let ends = Vec::from_iter(ranks().map(|rank| End {
        rank,
        shape,
        network: &network,
    }));
    let start = |(rank, output): (usize, _)| {
        (
            rank,
            module.start(shape, rank, (&inputs[rank], output), &ends[rank]),
        )
    };
    let mut runs = Vec::from_iter(
        outputs
            .iter_mut()
            .map(Vec::as_mut_slice)
            .enumerate()
            .map(start),
    );

    // One rank comes late, once the others have got as far as they can.
    let mut late = Some(seed as usize / 4 % shape.ranks);
    while !runs.is_empty() {
        let before = (locked(&network).events, runs.len());
        random.shuffle(&mut runs);
        for index in (0..runs.len()).rev() {
            let (rank, run) = &mut runs[index];
            if Some(*rank) != late
                && let Some(outcome) = watched("run", || run.poll())
            {
                Rule::Results.expect(&format!("run, at rank {rank} in {call}"), outcome)?;
                let evidence = format_args!("rank {rank} left {call} before all had come");
                Rule::Results.demand(
                    shape.collective != Collective::BARRIER || late.is_none(),
                    evidence,
                )?;
                runs.swap_remove(index);
            }
        }
        if (locked(&network).events, runs.len()) == before && late.take().is_none() {
            let sends = if eager {
                ""
            } else {
                ", if a send lasts until it is received"
            };
            let rank = runs.iter().map(|(rank, _)| rank).min().unwrap_or(&0);
            return Err(Rule::NoDeadlock
                .broken(format_args!("rank {rank} waits for ever in {call}{sends}")));
        }
    }
    drop(runs);
    if let Some((&(from, to), link)) = locked(&network).links.iter().find(|(_, it)| !it.is_idle()) {
        let left = if link.sends.is_empty() {
            "a receive"
        } else {
            "a message"
        };
        let evidence = format_args!("{call} leaves {left} from rank {from} to rank {to} unmatched");
        return Err(Rule::Delivery.broken(evidence));
    }
    for (rank, (output, expected)) in outputs.iter().zip(results(&shape, &inputs)).enumerate() {
        if *output != expected {
            let at = output
                .iter()
                .zip(expected)
                .take_while(|(got, due)| *got == due)
                .count();
            let evidence = format_args!("byte {at} of rank {rank}'s output is wrong after {call}");
            return Err(Rule::Results.broken(evidence));
        }
    }
    Ok(())
}

/// What MPI defines as each rank's output.
fn results(shape: &Shape, inputs: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let block = |bytes: &[u8], rank: usize| bytes[rank * shape.bytes..][..shape.bytes].to_vec();
    let mut prefixes = inputs.to_vec();
    for rank in (1..shape.ranks).filter(|_| is_reduction(shape.collective)) {
        let (lower, own) = prefixes.split_at_mut(rank);
        combine(shape, &lower[rank - 1], &mut own[0]);
    }
    let total = &prefixes[shape.ranks - 1];
    let result = |rank: usize| match shape.collective {
        _ if shape.lengths(rank).1 == 0 => Vec::new(),
        Collective::BCAST => inputs[shape.root].clone(),
        Collective::REDUCE_SCATTER_BLOCK => block(total, rank),
        Collective::SCAN => prefixes[rank].clone(),
        Collective::EXSCAN => prefixes[rank - 1].clone(),
        Collective::GATHER | Collective::ALLGATHER => inputs.concat(),
        Collective::SCATTER => block(&inputs[shape.root], rank),
        Collective::ALLTOALL => Vec::from_iter(inputs.iter().map(|it| block(it, rank))).concat(),
        _ => total.clone(),
    };
    (0..shape.ranks).map(result).collect()
}

/// An item is three words. The operation that does not commute composes the maps `x -> a * x + b`
/// that the first two stand for.
fn combine(shape: &Shape, left: &[u8], right: &mut [u8]) {
    let items = left
        .as_chunks::<ITEM>()
        .0
        .iter()
        .zip(right.as_chunks_mut::<ITEM>().0);
    for (left, right) in items {
        let words = |item: &[u8; ITEM]| {
            let [a, b, c, d, e, f, g, h, i, j, k, l] = *item;
            let word = u32::from_le_bytes;
            (word([a, b, c, d]), word([e, f, g, h]), word([i, j, k, l]))
        };
        let ((a, b, c), (x, y, z)) = (words(left), words(right));
        let (factor, shift) = match shape.is_commutative {
            true => (a.wrapping_add(x), b.wrapping_add(y)),
            false => (
                (a | 1).wrapping_mul(x | 1),
                b.wrapping_mul(x | 1).wrapping_add(y),
            ),
        };
        let result = [
            factor.to_le_bytes(),
            shift.to_le_bytes(),
            (c ^ z).to_le_bytes(),
        ];
        right.copy_from_slice(result.as_flattened());
    }
}

/// The messages of one call.
#[derive(Default)]
struct Network {
    eager: bool,
    /// By sender and receiver.
    links: BTreeMap<(usize, usize), Link>,
    /// The transfers that have ended, with what a receive has got.
    ended: BTreeMap<u64, Option<Vec<u8>>>,
    /// Counts the transfers that have started, and so numbers them.
    events: u64,
}

/// The transfers from one rank to another that have not met their partners.
#[derive(Default)]
struct Link {
    sends: VecDeque<(u64, Vec<u8>)>,
    receives: VecDeque<u64>,
}

impl Link {
    fn is_idle(&self) -> bool {
        self.sends.is_empty() && self.receives.is_empty()
    }
}

fn locked(network: &Mutex<Network>) -> MutexGuard<'_, Network> {
    network.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Network {
    /// Starts a send of `message`, or else a receive.
    fn start(&mut self, link: (usize, usize), message: Option<&[u8]>) -> u64 {
        self.events += 1;
        let (number, link) = (self.events, self.links.entry(link).or_default());
        match message {
            Some(message) => link.sends.push_back((number, message.to_vec())),
            None => link.receives.push_back(number),
        }
        if message.is_some() && self.eager {
            self.ended.insert(number, None);
        }
        if !link.receives.is_empty()
            && let Some((send, message)) = link.sends.pop_front()
        {
            self.ended.insert(send, None);
            self.ended
                .extend(link.receives.pop_front().map(|it| (it, Some(message))));
        }
        number
    }
}

/// One rank's end of the network.
struct End<'a> {
    rank: usize,
    shape: Shape,
    network: &'a Mutex<Network>,
}

impl Services for End<'_> {
    fn send(&self, to: usize, bytes: &[u8]) -> Result<u64> {
        Ok(locked(self.network).start((self.rank, to), Some(bytes)))
    }

    fn receive(&self, from: usize, _: usize) -> Result<u64> {
        Ok(locked(self.network).start((from, self.rank), None))
    }

    fn finish(&self, transfer: u64, into: &mut [u8]) -> Option<Result<()>> {
        let message = locked(self.network)
            .ended
            .remove(&transfer)?
            .unwrap_or_default();
        let (len, room) = (message.len(), into.len());
        if len != room {
            return Some(Err(Error::failed(format_args!(
                "{len} bytes arrived where {room} were expected"
            ))));
        }
        into.copy_from_slice(&message);
        Some(Ok(()))
    }

    fn item_size(&self) -> usize {
        if is_reduction(self.shape.collective) {
            ITEM
        } else {
            1
        }
    }

    fn combine(&self, left: &[u8], right: &mut [u8]) -> Result<()> {
        match is_reduction(self.shape.collective) {
            true => combine(&self.shape, left, right),
            false => return Err(Error::invalid("the call is no reduction")),
        }
        Ok(())
    }
}
