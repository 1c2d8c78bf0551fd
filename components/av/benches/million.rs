//! Each av with a million addresses: the time of a look-up through the stable ABI, in random
//! order, and the memory beyond the addresses themselves. Exits 1 over 200 ns or 64 bytes.
//!
//! Each av is measured in a process of its own, so that none reuses another's freed memory.

use std::io::{self, BufRead, BufReader, Read};
use std::process::{self, Command, ExitCode, Stdio};
use std::time::Instant;
use std::{env, fs};

use mca_av::{Map, Shared, Table};
use mica_framework::av::{Handle, Module, Options};

const COUNT: usize = 1_000_000;
/// An IPv6 address and a port.
const ADDRESS_LEN: usize = 18;
const READERS: usize = 7;

fn address(number: usize) -> [u8; ADDRESS_LEN] {
    let mut address = [0xfd; ADDRESS_LEN];
    address[10..].copy_from_slice(&number.to_be_bytes());
    address
}

/// A process's share of the memory that it maps, from a line of `smaps_rollup`.
fn bytes_of(process: u32, field: &str) -> usize {
    let rollup = fs::read_to_string(format!("/proc/{process}/smaps_rollup")).unwrap();
    let mut words = rollup.split_whitespace().skip_while(|word| *word != field);
    words.nth(1).unwrap().parse::<usize>().unwrap() * 1024
}

/// The best of five passes, in nanoseconds for each of `COUNT` calls.
fn nanoseconds(mut pass: impl FnMut()) -> f64 {
    let time = |_| {
        let start = Instant::now();
        pass();
        start.elapsed()
    };
    (0..5).map(time).min().unwrap().as_nanos() as f64 / COUNT as f64
}

fn measure(name: &str) -> bool {
    let mut entries: Vec<_> = (0..COUNT)
        .map(|number| (address(number), Handle(1)))
        .collect();
    let before = bytes_of(process::id(), "Rss:");
    let options = Options::new("million", ADDRESS_LEN);
    let mut av = match name {
        "table" => Module::new(Table::new(&options).unwrap()),
        "map" => Module::new(Map::new(&options).unwrap()),
        _ => Module::new(Shared::new(process::id().into(), &options).unwrap()),
    };
    for (address, handle) in &mut entries {
        *handle = av.insert(address).unwrap();
    }
    let overhead = (bytes_of(process::id(), "Rss:") - before) / COUNT - ADDRESS_LEN;

    fastrand::Rng::with_seed(1).shuffle(&mut entries);
    let by_handle = nanoseconds(|| {
        for (address, handle) in &entries {
            assert_eq!(av.address(*handle), Some(&address[..]));
        }
    });
    let by_address = nanoseconds(|| {
        for (address, handle) in &entries {
            assert_eq!(av.find(address), Some(*handle));
        }
    });
    println!("{name:8}{by_handle:12.0} ns{by_address:12.0} ns{overhead:12} B");
    by_handle < 200.0 && by_address < 200.0 && overhead < 64 && (name != "shared" || one_copy())
}

/// Whether the host's memory stays the same when other processes read the whole vector.
fn one_copy() -> bool {
    let alone = bytes_of(process::id(), "Pss_Shmem:");
    let start = |_| {
        let mut reader = myself(&["read", &process::id().to_string()]);
        let mut reader = reader
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let line = BufReader::new(reader.stdout.take().unwrap()).lines().next();
        (reader, line.unwrap().unwrap().parse::<usize>().unwrap())
    };
    let readers: Vec<_> = (0..READERS).map(start).collect();
    let shares = readers
        .iter()
        .map(|(reader, private)| bytes_of(reader.id(), "Pss_Shmem:") + private);
    let together = shares.sum::<usize>() + bytes_of(process::id(), "Pss_Shmem:");
    for (mut reader, _) in readers {
        reader.wait().unwrap();
    }
    let mib = |bytes| bytes as f64 / f64::from(1 << 20);
    println!(
        "shared: {:.1} MiB in one process, and {:.1} MiB in all with {READERS} readers",
        mib(alone),
        mib(together)
    );
    together < alone + alone / 10
}

/// Looks every address up, prints the private memory that this took, and waits to be dismissed.
fn read(key: u128) {
    let before = bytes_of(process::id(), "Pss_Anon:");
    let options = Options {
        read_only: true,
        ..Options::new("million", ADDRESS_LEN)
    };
    let mut av = Module::new(Shared::new(key, &options).unwrap());
    assert!((0..COUNT).all(|number| av.find(&address(number)).is_some()));
    println!("{}", bytes_of(process::id(), "Pss_Anon:") - before);
    io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

fn myself(arguments: &[&str]) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(arguments);
    command
}

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let met = match &arguments[..] {
        [verb, name] if verb == "measure" => measure(name),
        [verb, key] if verb == "read" => {
            read(key.parse().unwrap());
            true
        }
        _ => {
            println!(
                "{:8}{:>15}{:>15}{:>14}",
                "av", "by handle", "by address", "overhead"
            );
            let run = |name| myself(&["measure", name]).status().unwrap().success();
            ["table", "map", "shared"].map(run) == [true; 3]
        }
    };
    ExitCode::from(u8::from(!met))
}
