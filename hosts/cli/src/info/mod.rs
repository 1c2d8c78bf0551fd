//! `mica info`: the components, which of them a job would get and why, and the parameters.

mod parsable;
mod reference;
mod report;
mod text;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::value_parser;
use mica_registry::{McaArgs, Parameter, Settings, Source};

use self::report::Report;
pub use self::report::whole_registry;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("form"))]
pub struct Args {
    #[command(flatten)]
    mca: McaArgs,

    /// Choose the components as for a job on this many hosts, with two ranks on each
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1 << 20))]
    hosts: u32,

    /// Describe the parameters of a component; either name may be `all`
    #[arg(long, alias = "params", num_args = 2, value_names = ["FRAMEWORK", "COMPONENT"])]
    param: Vec<String>,

    /// Show parameters up to this level: 1-3 users, 4-6 tuners, 7-9 developers [default: 1 with --param]
    #[arg(long, short, value_name = "N", value_parser = value_parser!(u8).range(1..=9))]
    level: Option<u8>,

    /// Describe every parameter
    #[arg(long, short, conflicts_with = "param")]
    all: bool,

    /// Write JSON
    #[arg(long, group = "form")]
    json: bool,

    /// Write one fact a line, between colons, as ompi_info does
    #[arg(long, alias = "parseable", group = "form")]
    parsable: bool,

    /// Write the reference of the install's parameters, in Markdown
    #[arg(long, group = "form")]
    reference: bool,

    /// Print one of the install's folders
    #[arg(long, value_name = "NAME", conflicts_with_all = ["json", "reference"])]
    path: Option<Folder>,
}

/// The install's folders, by their names in `ompi_info`.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Folder {
    Prefix,
    Bindir,
    Incdir,
    Libdir,
    Pkglibdir,
    Sysconfdir,
}

pub fn main(args: Args) -> Result<ExitCode> {
    let prefix = crate::prefix::locate()?;
    if let Some(folder) = args.path {
        let path = match folder {
            Folder::Prefix => prefix,
            Folder::Bindir => prefix.join("bin"),
            Folder::Incdir => prefix.join("include"),
            Folder::Libdir => prefix.join("lib"),
            Folder::Pkglibdir => prefix.join("lib/mica"),
            Folder::Sysconfdir => prefix.join("etc"),
        };
        let label = args
            .parsable
            .then(|| format!("path:{folder:?}:").to_lowercase());
        return print(&format!(
            "{}{}\n",
            label.unwrap_or_default(),
            path.display()
        ));
    }
    if args.reference {
        return print(&reference::render(&prefix)?);
    }

    let mut report = Report::gather(&Settings::from(&args.mca), &prefix, args.hosts)?;
    let hidden = args.narrow(&mut report)?;
    print(&if args.json {
        serde_json::to_string_pretty(&report)? + "\n"
    } else if args.parsable {
        parsable::render(&report)?
    } else {
        let (summary, help) = (args.param.is_empty(), args.all || !args.param.is_empty());
        text::render(
            &report,
            text::Detail {
                summary,
                help,
                hidden,
            },
        )?
    })?;
    for warning in &report.warnings {
        eprintln!("mica: warning: {warning}");
    }
    if let Some(error) = report.error {
        bail!("such a job could not start: {error}");
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    /// Leaves what `--param` and `--level` ask for. Returns how many parameters the level hides.
    fn narrow(&self, report: &mut Report) -> Result<usize> {
        let (pairs, _) = self.param.as_chunks::<2>();
        if !pairs.is_empty() {
            for pair in pairs {
                ensure!(
                    report.parameters.iter().any(|one| is_of(one, pair)),
                    "there are no parameters of {:?} {:?}; `mica info` lists the components",
                    pair[0],
                    pair[1]
                );
            }
            let parameters = &mut report.parameters;
            parameters.retain(|one| pairs.iter().any(|pair| is_of(one, pair)));
            report.components.retain(|component| {
                let names = [&component.framework, &component.name];
                (parameters.iter()).any(|one| [&one.owner.framework, &one.owner.component] == names)
            });
        }
        let level = self.level.unwrap_or(if pairs.is_empty() { 9 } else { 1 });
        let before = report.parameters.len();
        // A value that someone has set is worth seeing at any level.
        (report.parameters)
            .retain(|one| one.declaration.level <= level || one.source != Source::Default);
        Ok(before - report.parameters.len())
    }
}

fn is_of(parameter: &Parameter, [framework, component]: &[String; 2]) -> bool {
    let fits =
        |asked: &str, name| asked.eq_ignore_ascii_case("all") || asked.eq_ignore_ascii_case(name);
    fits(framework, &parameter.owner.framework) && fits(component, &parameter.owner.component)
}

/// A reader that has seen enough, as `head` has, is no error.
fn print(text: &str) -> Result<ExitCode> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}
