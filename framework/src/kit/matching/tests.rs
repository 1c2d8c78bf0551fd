//! Both queues against plain lists, under seeded random calls.

use fastrand::Rng;

use super::{Posted, Unexpected, fitting};
use crate::PeerId;
use crate::mtl::{ANY_TAG, Envelope};

type List = Vec<(Envelope, usize)>;

fn message(random: &mut Rng, variety: u32) -> Envelope {
    Envelope {
        context: random.u32(..variety.min(2)),
        peer: PeerId(random.u32(..variety)),
        tag: random.u32(..variety) as i32,
    }
}

fn pattern(random: &mut Rng, variety: u32) -> Envelope {
    let mut pattern = message(random, variety);
    if random.u8(..4) == 0 {
        pattern.peer = PeerId::ANY;
    }
    if random.u8(..4) == 0 {
        pattern.tag = ANY_TAG;
    }
    pattern
}

fn take(list: &mut List, is_it: impl Fn(&Envelope, usize) -> bool) -> Option<(Envelope, usize)> {
    let place = list.iter().position(|(envelope, id)| is_it(envelope, *id));
    place.map(|place| list.remove(place))
}

#[test]
fn a_message_takes_the_oldest_receive_that_it_fits() {
    for seed in 0..24 {
        let (random, variety) = (&mut Rng::with_seed(seed), 1 + seed as u32 % 6);
        let (mut posted, mut list) = (Posted::default(), List::new());
        for id in 0..1500 {
            let (message, pattern) = (message(random, variety), pattern(random, variety));
            match random.u8(..20) {
                0 => {
                    posted.push_oldest((pattern, id));
                    list.insert(0, (pattern, id));
                }
                1 => {
                    assert_eq!(posted.oldest(), list.first());
                    assert_eq!(posted.take_oldest(), take(&mut list, |_, _| true));
                }
                2 => assert_eq!(
                    posted.take_where(&pattern, |it| it.1 % 2 == 0),
                    take(&mut list, |it, id| *it == pattern && id % 2 == 0)
                ),
                3 => {
                    let all = fitting(&message, (0..).zip(list.clone()).collect::<Vec<_>>());
                    let oldest = list.iter().find(|it| it.0.matches(&message));
                    assert_eq!(all.first().map(|it| &it.1), oldest);
                }
                4..12 => assert_eq!(
                    posted.take_match(message),
                    take(&mut list, |it, _| it.matches(&message)),
                    "seed {seed}"
                ),
                _ => {
                    posted.push((pattern, id));
                    list.push((pattern, id));
                }
            }
            assert_eq!(posted.is_empty(), list.is_empty());
        }
        let from_first = list.iter().filter(|it| it.0.peer == PeerId(0)).count();
        assert_eq!(posted.take_from(PeerId(0)).len(), from_first);
        assert_eq!(posted.iter().count(), list.len() - from_first);
    }
}

#[test]
fn a_receive_or_a_probe_takes_the_oldest_message_that_it_fits() {
    for seed in 0..24 {
        let (random, variety) = (&mut Rng::with_seed(seed), 1 + seed as u32 % 6);
        let (mut unexpected, mut list) = (Unexpected::default(), List::new());
        let mut claims = Vec::new();
        for id in 0..1500 {
            let (message, pattern) = (message(random, variety), pattern(random, variety));
            let fits = |it: &Envelope, _| pattern.matches(it);
            match random.u8(..20) {
                0..2 => {
                    let found = unexpected.probe(&pattern, false);
                    assert!(found.is_none_or(|it| unexpected.take_claimed(it.claim).is_err()));
                    let oldest = list.iter().find(|it| pattern.matches(&it.0));
                    assert_eq!(found.map(|it| (it.envelope, it.len)).as_ref(), oldest);
                }
                2..5 => {
                    let found = unexpected.probe(&pattern, true);
                    assert_eq!(found.map(|it| (it.envelope, it.len)), take(&mut list, fits));
                    claims.extend(found);
                }
                5 => assert_eq!(
                    (unexpected.take_where(&message, |id| id % 2 == 0)).map(|it| it.body),
                    take(&mut list, |it, id| *it == message && id % 2 == 0).map(|it| it.1)
                ),
                6..11 => assert_eq!(
                    unexpected.take(&pattern).map(|it| (it.envelope, it.body)),
                    take(&mut list, fits),
                    "seed {seed}"
                ),
                _ => {
                    unexpected.push(message, id, id);
                    list.push((message, id));
                }
            }
        }
        let lengths = unexpected.oldest(usize::MAX).into_iter().map(|it| it.len);
        assert!(lengths.eq(list.iter().map(|it| it.1)));
        assert_eq!(unexpected.take_all(|_| true).len(), list.len());
        for found in claims {
            assert_eq!(
                unexpected.take_claimed(found.claim).unwrap().body,
                found.len
            );
        }
        assert!(unexpected.is_empty());
    }
}
