//! Seeded reads and writes, compared with an array of bytes that every rank keeps.

use std::{env, fs};

use fastrand::Rng;
use mica::file::{Mode, Representation, Seek, View, register_representation};
use mica::{Communicator, Datatype, Equivalence, File, Info, Predefined, Result, scope};

use crate::collectives::in_world;
use crate::support::{Cluster, job};

/// What one rank reads or writes.
struct Part {
    view: View,
    /// In the view.
    start: usize,
    /// Of each byte, in the file.
    offsets: Vec<usize>,
}

/// Deals a tile's cells out to the ranks, and perhaps to nobody, and picks a range of each one's.
fn deal(random: &mut Rng, ranks: usize) -> Vec<Part> {
    let longest = *random.choice(&[1, 8, 50, 3000, 30_000]).unwrap();
    let owners = ranks + usize::from(random.bool());
    let is_regular = random.bool();
    let (mut cells, mut extent) = (vec![Vec::new(); owners], 0);
    for cell in 0..if is_regular {
        owners
    } else {
        random.usize(1..40)
    } {
        let owner = if is_regular {
            cell
        } else {
            random.usize(..owners)
        };
        let length = random.usize(1..=longest);
        cells[owner].push((length, extent as isize));
        extent += length;
    }
    let (displacement, is_even) = (random.usize(..5000), random.bool());
    let bytes = if random.u8(..6) == 0 { 700_000 } else { 30_000 };
    let tiles = random.usize(1..=(bytes / extent).clamp(2, 10_000));
    let part = |cells: &Vec<(usize, isize)>| {
        let blocks = Datatype::hindexed(cells.iter().copied(), u8::datatype()).unwrap();
        let filetype = Datatype::resized(0, extent as isize, &blocks).unwrap();
        let mut offsets = Vec::new();
        for tile in 0..tiles {
            for &(length, at) in cells {
                let first = displacement + tile * extent + at as usize;
                offsets.extend(first..first + length);
            }
        }
        let start = if is_even {
            0
        } else {
            random.usize(..=offsets.len() / 2)
        };
        let end = if is_even {
            offsets.len()
        } else {
            random.usize(start..=offsets.len())
        };
        Part {
            view: View::new(displacement as u64, u8::datatype(), &filetype),
            start,
            offsets: offsets[start..end].to_vec(),
        }
    };
    cells[..ranks].iter().map(part).collect()
}

fn hints(random: &mut Rng) -> Result<Info> {
    let mut info = Info::new();
    let switch = ["automatic", "enable", "enable", "disable"];
    for (key, values) in [
        ("cb_buffer_size", ["1001", "4096", "30000", "1048576"]),
        ("cb_nodes", ["1", "2", "3", "100"]),
        ("romio_cb_read", switch),
        ("romio_cb_write", switch),
        ("romio_ds_read", switch),
    ] {
        info.set(key, random.choice(values).unwrap())?;
    }
    Ok(info)
}

/// Moves enough that the aggregators share their buffers from now on.
fn warm_up(world: &Communicator, file: &File) -> Result<()> {
    let mut info = Info::new();
    info.set("romio_cb_read", "enable")?;
    file.set_view(View::default(), &info)?;
    file.read_at_all(
        1 << 40,
        &mut vec![0u8; (2 << 20) / world.size() as usize + 1],
    )
    .map(|status| assert_eq!(status.bytes, 0))
}

fn write(file: &File, random: &mut Rng, part: &Part, data: &[u8]) -> Result<()> {
    let (step, at) = (random.usize(1..=2), part.start as u64);
    let spread = Vec::from_iter(
        data.iter()
            .flat_map(|&byte| [byte, 0].into_iter().take(step)),
    );
    let datatype = Datatype::resized(0, step as isize, u8::datatype())?;
    let buffer = mica::View::new(&spread, data.len(), &datatype)?;
    file.seek(Seek::Start(at))?;
    let status = match random.u8(..6) {
        0 => file.write_at(at, &buffer),
        1 => scope(|scope| file.immediate_write(scope, &buffer)?.wait()),
        2 => scope(|scope| file.immediate_write_at_all(scope, at, &buffer)?.wait()),
        3 => file.write_all(&buffer),
        _ => file.write_at_all(at, &buffer),
    }?;
    assert_eq!(status.bytes, data.len());
    Ok(())
}

fn read(file: &File, random: &mut Rng, part: &Part) -> Result<Vec<u8>> {
    const UNTOUCHED: u8 = 0xa5;
    let (step, at, length) = (random.usize(1..=2), part.start as u64, part.offsets.len());
    let mut spread = vec![UNTOUCHED; length * step];
    let datatype = Datatype::resized(0, step as isize, u8::datatype())?;
    let buffer = &mut mica::View::new_mut(&mut spread, length, &datatype)?;
    file.seek(Seek::Start(at))?;
    let status = match random.u8(..6) {
        0 => file.read(buffer),
        1 => scope(|scope| file.immediate_read_at(scope, at, buffer)?.wait()),
        2 => scope(|scope| file.immediate_read_all(scope, buffer)?.wait()),
        _ => file.read_at_all(at, buffer),
    }?;
    let take = |byte: &mut u8| std::mem::replace(byte, UNTOUCHED);
    let data = Vec::from_iter(spread.iter_mut().step_by(step).take(status.bytes).map(take));
    assert!(spread.iter().all(|&byte| byte == UNTOUCHED));
    Ok(data)
}

fn check_seed(world: &Communicator, seed: u64) -> Result<()> {
    let (random, rank) = (&mut Rng::with_seed(seed), world.rank() as usize);
    let mode = Mode::CREATE | Mode::EXCLUSIVE | Mode::READ_WRITE | Mode::DELETE_ON_CLOSE;
    let file = File::open(world, "data", mode, &hints(random)?)?;
    if random.bool() {
        warm_up(world, &file)?;
    }
    let mut model = Vec::new();
    for _ in 0..3 {
        let mut info = hints(random)?;
        // A change of these would undo the warm-up.
        info.retain(|key| key.starts_with("romio"));
        file.set_atomic(random.u8(..8) == 0)?;
        let (parts, mut own) = (deal(random, world.size() as usize), Vec::new());
        for (writer, part) in parts.iter().enumerate() {
            let mut data = vec![0; part.offsets.len()];
            random.fill(&mut data);
            model.resize(
                model
                    .len()
                    .max(part.offsets.last().map_or(0, |last| last + 1)),
                0,
            );
            part.offsets
                .iter()
                .zip(&data)
                .for_each(|(&at, &byte)| model[at] = byte);
            if writer == rank {
                own = data;
            }
        }
        file.set_view(parts[rank].view.clone(), &info)?;
        write(&file, random, &parts[rank], &own)?;
        world.barrier()?;
        assert!(fs::read("data").unwrap() == model, "seed {seed}: a write");

        // Several ranks may read the same bytes.
        let parts = deal(random, world.size() as usize);
        let part = &parts[rank / random.usize(1..=2)];
        file.set_view(part.view.clone(), &Info::new())?;
        let expected = Vec::from_iter(part.offsets.iter().map_while(|&at| model.get(at).copied()));
        assert!(
            read(&file, random, part)? == expected,
            "seed {seed}: a read"
        );
        if (1..part.offsets.len()).contains(&expected.len()) {
            file.seek(Seek::End(0))?;
            assert_eq!(file.position()?, (part.start + expected.len()) as u64);
            assert_eq!(
                file.byte_offset(file.position()?)?,
                part.offsets[expected.len()] as u64
            );
        }
    }
    file.close()
}

/// `FILE_SEEDS` asks for a longer run.
fn check() {
    in_world(|world| {
        let count = env::var("FILE_SEEDS").map_or(15, |it| it.parse().unwrap());
        let first = world.size() as u64 * 1_000_000;
        (first..first + count).try_for_each(|seed| check_seed(world, seed))
    });
}

#[test]
fn on_one_host() {
    for ranks in [1, 2, 3, 5] {
        job(ranks).rust(check).succeeds();
    }
}

#[test]
fn over_tcp() {
    for ranks in [2, 4] {
        job(ranks).mca("btl", "tcp").rust(check).succeeds();
    }
}

#[test]
fn on_two_hosts() {
    if let Some(cluster) = Cluster::new(2) {
        cluster.job(2).rust(check).succeeds();
    }
}

/// Stores each byte twice.
struct Doubled;

impl Representation for Doubled {
    fn extent(&self, basic: Predefined) -> Result<usize> {
        Ok(2 * basic.datatype().size())
    }

    fn encode(&self, _: Predefined, native: &[u8], stored: &mut [u8]) -> Result<()> {
        stored
            .chunks_mut(2)
            .zip(native)
            .for_each(|(pair, &byte)| pair.fill(byte));
        Ok(())
    }

    fn decode(&self, _: Predefined, stored: &[u8], native: &mut [u8]) -> Result<()> {
        native
            .iter_mut()
            .zip(stored.chunks(2))
            .for_each(|(byte, pair)| *byte = pair[1]);
        Ok(())
    }
}

#[test]
fn a_representation_in_rust_and_a_file_that_is_only_dropped() {
    let check = || {
        in_world(|world| {
            register_representation("doubled", Doubled)?;
            let mode = Mode::CREATE | Mode::READ_WRITE | Mode::DELETE_ON_CLOSE;
            let file = File::open(world, "data", mode, &Info::new())?;
            let mut view = View::new(1, u16::datatype(), u16::datatype());
            view.representation = "doubled".into();
            file.set_view(view, &Info::new())?;
            file.write_ordered(&(0x0201 + world.rank() as u16))?;
            let mut back = [0u16; 3];
            assert_eq!(file.read_at_all(0, &mut back)?.bytes, 4);
            assert_eq!(back, [0x0201, 0x0202, 0]);
            assert_eq!(fs::read("data").unwrap(), [0, 1, 1, 2, 2, 2, 2, 2, 2]);
            world.barrier()?;
            drop(file);
            world.barrier()?;
            assert!(!fs::exists("data").unwrap());
            Ok(())
        })
    };
    job(2).rust(check).succeeds();
}

#[test]
fn a_write_keeps_its_buffer_even_if_the_job_is_finalized_first() {
    let check = || {
        let universe = mica::initialize().unwrap();
        let mode = Mode::CREATE | Mode::WRITE_ONLY;
        let file = File::open(&universe.world(), "data", mode, &Info::new()).unwrap();
        let data = vec![7u8; 32 << 20];
        let outcome = scope(|scope| {
            file.immediate_write(scope, &data)?;
            universe.finalize()
        });
        assert_eq!(file.size().unwrap(), data.len() as u64, "{outcome:?}");
    };
    job(1).rust(check).succeeds();
}

#[test]
fn threads_append_at_the_shared_pointer() {
    let check = || {
        in_world(|world| {
            let file = File::open(world, "data", Mode::CREATE | Mode::READ_WRITE, &Info::new())?;
            file.set_atomic(true)?;
            let append = |thread: i32| {
                let first = (world.rank() * 3 + thread) * 50;
                (first..first + 50)
                    .for_each(|it| assert_eq!(file.write_shared(&it).unwrap().bytes, 4));
            };
            std::thread::scope(|threads| {
                for thread in 0..3 {
                    threads.spawn(move || append(thread));
                }
            });
            file.sync()?;
            let mut all = [-1; 300];
            file.read_at(0, &mut all)?;
            all.sort_unstable();
            assert!(all.into_iter().eq(0..300));
            file.close()
        })
    };
    job(2).rust(check).succeeds();
}
