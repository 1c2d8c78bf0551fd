//! Each av against a model, and what is particular to each.

use std::collections::HashMap;
use std::{process, thread};

use mca_av::{Map, Shared, Table};
use mica_framework::av::prelude::*;

fn options() -> Options {
    Options::new("test", 6)
}

fn reading() -> Options {
    Options {
        read_only: true,
        ..options()
    }
}

fn address(number: u64) -> [u8; 6] {
    number.to_le_bytes()[..6].try_into().unwrap()
}

/// A key that no other test, here or in another process, has.
fn key() -> u128 {
    u128::from(process::id()) << 64 | u128::from(fastrand::u64(..))
}

/// Random inserts and removes, enough to grow the vector and to pass every threshold.
fn agrees_with_a_model<A: Av>(make: impl Fn(&Options) -> Result<A>) {
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (capacity, reverse, finds) = (seed as usize * 3, seed % 2 == 0, seed < 4);
        let mut av = make(&Options {
            capacity,
            reverse,
            ..options()
        })
        .unwrap();
        let mut model: HashMap<[u8; 6], (Handle, u32)> = HashMap::new();
        for _ in 0..6000 {
            let address = address(random.u64(..1500));
            match model.get_mut(&address) {
                Some((handle, count)) if random.bool() => {
                    av.remove(*handle).unwrap();
                    *count -= 1;
                    if *count == 0 {
                        assert_eq!(av.address(*handle), None);
                        assert!(av.remove(*handle).is_err());
                        model.remove(&address);
                    }
                }
                Some((handle, count)) => {
                    assert_eq!(av.insert(&address).unwrap(), *handle);
                    *count += 1;
                }
                None => drop(model.insert(address, (av.insert(&address).unwrap(), 1))),
            }
            if finds {
                assert_eq!(av.find(&address), model.get(&address).map(|entry| entry.0));
            }
        }
        for (address, (handle, _)) in model {
            assert_eq!(av.address(handle), Some(&address[..]));
            assert_eq!(av.find(&address), Some(handle));
        }
    }
}

fn refuses_bad_input<A: Av>(make: impl Fn(&Options) -> Result<A>) {
    assert!(make(&Options::new("test", 0)).is_err());
    assert!(
        make(&Options {
            capacity: usize::MAX,
            ..options()
        })
        .is_err()
    );
    assert!(make(&reading()).is_err());
    let mut av = make(&options()).unwrap();
    assert!(av.insert_many(&[&address(1), b"short"]).is_err());
    assert_eq!((av.find(&address(1)), av.find(b"short")), (None, None));
    let handle = av.insert(&address(1)).unwrap();
    for wrong in [handle.0 + 1, handle.0 + (1 << 32), u64::MAX] {
        assert_eq!(av.address(Handle(wrong)), None);
        assert!(av.remove(Handle(wrong)).is_err());
    }
}

#[test]
fn every_av_agrees_with_a_model() {
    agrees_with_a_model(Table::new);
    agrees_with_a_model(Map::new);
    agrees_with_a_model(|options| Shared::new(key(), options));
}

#[test]
fn every_av_refuses_bad_input() {
    refuses_bad_input(Table::new);
    refuses_bad_input(Map::new);
    refuses_bad_input(|options| Shared::new(key(), options));
}

#[test]
fn table_reuses_the_lowest_free_index() {
    let mut table = Table::new(&options()).unwrap();
    for number in 0..5 {
        assert_eq!(table.insert(&address(number)).unwrap(), Handle(number));
    }
    for index in [3, 1, 4] {
        table.remove(Handle(index)).unwrap();
    }
    let handles = [10, 11, 12, 13].map(|number| table.insert(&address(number)).unwrap().0);
    assert_eq!(handles, [1, 3, 4, 5]);
}

#[test]
fn map_detects_a_stale_handle_after_its_slot_is_reused() {
    let mut map = Map::new(&options()).unwrap();
    let stale = map.insert(&address(1)).unwrap();
    map.remove(stale).unwrap();
    let fresh = map.insert(&address(2)).unwrap();
    assert_eq!(map.address(stale), None);
    assert!(map.remove(stale).is_err());
    assert_eq!(map.address(fresh), Some(&address(2)[..]));
}

#[test]
fn a_reader_follows_the_filler_while_it_grows() {
    const COUNT: u64 = 20_000;
    let key = key();
    let mut filler = Shared::new(key, &options()).unwrap();
    let mut reader = Shared::new(key, &reading()).unwrap();
    let reading = thread::spawn(move || {
        for number in 0..COUNT {
            while reader.find(&address(number)).is_none() {
                thread::yield_now();
            }
            assert_eq!(reader.address(Handle(number)), Some(&address(number)[..]));
            assert_eq!(reader.find(&address(number / 2)), Some(Handle(number / 2)));
        }
        reader
    });
    for number in 0..COUNT {
        assert_eq!(filler.insert(&address(number)).unwrap(), Handle(number));
    }
    let mut reader = reading.join().unwrap();
    filler.remove(Handle(7)).unwrap();
    drop(filler);
    assert_eq!(reader.find(&address(7)), None);
    assert_eq!(
        reader.find(&address(8)),
        Some(Handle(8)),
        "it outlives the filler"
    );
}

#[test]
fn a_reader_cannot_write_or_mistake_the_length() {
    let key = key();
    let mut filler = Shared::new(key, &options()).unwrap();
    let handle = filler.insert(&address(1)).unwrap();
    let mut reader = Shared::new(key, &reading()).unwrap();
    assert!(
        reader
            .insert(&address(2))
            .unwrap_err()
            .to_string()
            .contains("read-only")
    );
    assert!(reader.remove(handle).is_err());
    assert!(
        Shared::new(
            key,
            &Options {
                address_len: 7,
                ..reading()
            }
        )
        .is_err()
    );
}

#[test]
fn a_second_filler_gets_a_vector_of_its_own() {
    let key = key();
    let mut first = Shared::new(key, &options()).unwrap();
    let mut second = Shared::new(key, &options()).unwrap();
    first.insert(&address(1)).unwrap();
    second.insert(&address(2)).unwrap();
    let mut reader = Shared::new(key, &reading()).unwrap();
    assert!(reader.find(&address(1)).is_some() && reader.find(&address(2)).is_none());
}

#[test]
fn a_failed_open_gives_the_name_back() {
    let key = key();
    assert!(Shared::new(key, &Options::new("test", 1 << 20)).is_err());
    drop(Shared::new(key, &options()).unwrap());
    assert!(
        Shared::new(key, &reading()).is_err(),
        "closing frees the name"
    );
    let _filler = Shared::new(key, &options()).unwrap();
    assert!(Shared::new(key, &reading()).is_ok());
}
