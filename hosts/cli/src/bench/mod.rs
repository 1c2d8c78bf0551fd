//! `mica bench`: latency and bandwidth by size, and the components that carried them.
//!
//! Each [`Contender`] is one job, in which this program's ranks [`measure`]. The results go to a
//! [`table`], to the formats of [`export`] and [`plot`], or into [`tune`].

mod contender;
mod export;
mod measure;
mod plot;
mod table;
mod tune;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use mica::{McaArgs, Settings, Universe};
use mica_registry::{format_size, parse_integer};
use serde::{Deserialize, Serialize};

use contender::Contender;

const LARGEST_SIZE: usize = 1 << 30;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    mca: McaArgs,
    /// Measure each of these, side by side: a btl list such as `tcp`, or parameters such as
    /// `mtl=ofi` or `"btl=sm fifo=polled"`
    #[arg(long, num_args = 1.., value_name = "CHOICE")]
    compare: Vec<Contender>,
    /// Message sizes, such as `8,64k,4MiB` [default: each power of two up to 4MiB]
    #[arg(long, value_delimiter = ',', value_parser = parse_size)]
    sizes: Vec<usize>,
    /// Milliseconds to spend on each figure
    #[arg(long, value_name = "MS", default_value_t = 40, value_parser = clap::value_parser!(u64).range(1..=60_000))]
    time: u64,
    /// Write the results as JSON; `-` is standard output, in place of the table
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the results as CSV; `-` is standard output
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Plot the results as SVG; `-` is standard output
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Measure this machine's protocol thresholds, and save them as a file for --tune
    #[arg(long, value_name = "FILE", conflicts_with_all = ["sizes", "json", "csv", "svg"])]
    tune_out: Option<PathBuf>,
    /// Be a rank of a contender's job, and print each sample as a line of JSON
    #[arg(long, hide = true)]
    as_rank: bool,
}

/// What to measure.
struct Plan {
    sizes: Vec<usize>,
    time: Duration,
}

/// The figures for one size.
#[derive(Serialize, Deserialize)]
struct Sample {
    bytes: usize,
    latency_us: f64,
    bandwidth_mb_per_s: f64,
    components: Vec<String>,
    protocols: Vec<String>,
}

/// The figures for one contender.
#[derive(Serialize)]
struct Series {
    name: String,
    samples: Vec<Sample>,
}

impl Series {
    /// Without a label, it is named for what carried it.
    fn new(label: &str, samples: Vec<Sample>) -> Self {
        let name = match samples.last() {
            Some(sample) if label.is_empty() => sample.components.join(","),
            _ => label.to_owned(),
        };
        Self { name, samples }
    }
}

pub fn main(args: Args) -> Result<ExitCode> {
    let settings = Settings::from(&args.mca);
    let mut sizes = args.sizes.clone();
    if sizes.is_empty() {
        sizes.extend((0..=22).map(|power| 1 << power));
    }
    sizes.sort_unstable();
    sizes.dedup();
    let plan = Plan {
        sizes,
        time: Duration::from_millis(args.time),
    };

    if ["PMI_RANK", "PMI_ID", "PMIX_RANK"]
        .iter()
        .any(|name| env::var_os(name).is_some())
    {
        return be_a_rank(&args, &settings, &plan).map(|()| ExitCode::SUCCESS);
    }
    if cfg!(debug_assertions) {
        eprintln!(
            "mica: this is a debug build, so its figures are far too slow; build with --release"
        );
    }
    let outputs = [&args.json, &args.csv, &args.svg, &args.tune_out];
    outputs
        .into_iter()
        .flatten()
        .try_for_each(|path| check_folder(path))?;
    let mut contenders = args.compare.clone();
    if contenders.is_empty() {
        contenders.push(Contender::default());
    }
    if let Some(path) = &args.tune_out {
        write(path, &tune::thresholds(&contenders, &settings, plan.time)?)?;
    } else {
        let results = contenders
            .iter()
            .map(|contender| contender.run(&settings, &plan));
        report(&args, &results.collect::<Result<Vec<_>>>()?)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Under a launcher, ours or a cluster's, the job exists already and rank 0 reports.
fn be_a_rank(args: &Args, settings: &Settings, plan: &Plan) -> Result<()> {
    ensure!(
        args.compare.is_empty() && args.tune_out.is_none(),
        "--compare and --tune-out start jobs of their own; run them without a launcher"
    );
    let universe = Universe::join(settings, Some(&crate::prefix::locate()?))?;
    let world = universe.world();
    let mut samples = Vec::new();
    let measured = measure::all(&world, plan, |sample| {
        if args.as_rank {
            writeln!(io::stdout(), "{}", serde_json::to_string(&sample)?)?;
        }
        samples.push(sample);
        Ok(())
    });
    if let Err(error) = measured {
        // Leaving in good order would wait for a partner that is waiting for us.
        world.abort(1, &format!("{error:#}"));
        std::process::exit(1);
    }
    universe.finalize()?;
    if world.rank() == 0 && !args.as_rank {
        report(args, &[Series::new("", samples)])?;
    }
    Ok(())
}

fn report(args: &Args, results: &[Series]) -> Result<()> {
    type Render = fn(&[Series]) -> Result<String>;
    let formats: [(_, Render); 3] = [
        (&args.json, export::json),
        (&args.csv, export::csv),
        (&args.svg, plot::svg),
    ];
    let standard_output = Path::new("-");
    if formats
        .iter()
        .all(|(path, _)| path.as_deref() != Some(standard_output))
    {
        write(standard_output, &table::render(results))?;
    }
    for (path, render) in formats {
        if let Some(path) = path {
            write(path, &render(results)?)?;
        }
    }
    Ok(())
}

/// Catches a mistyped path before the measuring, not after it.
fn check_folder(path: &Path) -> Result<()> {
    let folder = Path::new(".").join(path.parent().unwrap_or(path));
    ensure!(
        folder.is_dir() && !path.is_dir(),
        "cannot write {}: name a file in a folder that exists",
        path.display()
    );
    Ok(())
}

fn write(path: &Path, text: &str) -> Result<()> {
    if path == Path::new("-") {
        return crate::print(text);
    }
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

/// Replaces the line of progress, if there is a terminal to show it on.
fn show_progress(line: &str) {
    if io::stderr().is_terminal() {
        eprint!("{line}\x1b[K\r");
    }
}

fn parse_size(text: &str) -> Result<usize, String> {
    let size = parse_integer(text.trim()).and_then(|size| usize::try_from(size).ok());
    size.filter(|&size| size <= LARGEST_SIZE).ok_or_else(|| {
        format!(
            "expected a size from 0 to {}, such as 4096 or 64k",
            size_text(LARGEST_SIZE)
        )
    })
}

fn size_text(bytes: usize) -> String {
    format_size(bytes as i64)
}
