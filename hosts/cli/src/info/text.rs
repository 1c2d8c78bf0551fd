//! The report for people.

use std::fmt::{self, Write};

use mica_registry::Parameter;

use super::report::{Component, Report};

/// How much to show.
pub struct Detail {
    /// The install and the components.
    pub summary: bool,
    /// Each parameter's help and what it takes.
    pub help: bool,
    /// How many parameters the level hides.
    pub hidden: usize,
}

pub fn render(report: &Report, detail: Detail) -> Result<String, fmt::Error> {
    let mut out = String::new();
    if detail.summary {
        install(&mut out, report)?;
        components(&mut out, report)?;
        writeln!(out, "\nParameters")?;
    }
    if detail.help {
        (report.parameters.iter()).try_for_each(|one| described(&mut out, one))?;
    } else {
        listed(&mut out, &report.parameters)?;
        writeln!(
            out,
            "\nFor what they mean: mica info --param FRAMEWORK COMPONENT --level 9"
        )?;
    }
    if detail.hidden > 0 {
        writeln!(out, "--level 9 shows {} more.", detail.hidden)?;
    }
    Ok(out)
}

fn install(out: &mut String, report: &Report) -> fmt::Result {
    writeln!(out, "Mica {}, plugin ABI {}", report.version, report.abi)?;
    writeln!(out, "Install:      {}", report.prefix)?;
    writeln!(
        out,
        "Plugins from: {}",
        report.search_path.join("\n              ")
    )
}

fn components(out: &mut String, report: &Report) -> fmt::Result {
    let place = match report.hosts {
        1 => "this host (--hosts N chooses for several)".to_owned(),
        hosts => format!("{hosts} hosts like this one"),
    };
    writeln!(
        out,
        "\nComponents by priority, for {} ranks on {place}",
        report.ranks
    )?;
    let label = |one: &Component| format!("{:4} {}", one.framework, one.name);
    let labels: Vec<_> = report.components.iter().map(label).collect();
    let width = widest(labels.iter());
    for (one, label) in report.components.iter().zip(&labels) {
        let mark = if one.chosen { '*' } else { ' ' };
        write!(
            out,
            "{mark} {label:width$} {:>6}  {}",
            one.priority, one.verdict
        )?;
        // What is not part of the install is what a puzzled user needs to find.
        if one.location.starts_with('/') && !one.location.starts_with(&report.prefix) {
            write!(out, " [{}]", one.location)?;
        }
        writeln!(out)?;
    }
    if !report.skipped_files.is_empty() {
        writeln!(out, "\nSkipped files")?;
    }
    (report.skipped_files.iter())
        .try_for_each(|one| writeln!(out, "  {}: {}", one.path, one.reason))
}

fn listed(out: &mut String, parameters: &[Parameter]) -> fmt::Result {
    let width = widest(parameters.iter().map(|one| &one.name));
    for one in parameters {
        writeln!(
            out,
            "  {:width$}  {:18}  {}",
            one.name,
            visible(one.text()),
            one.source
        )?;
    }
    Ok(())
}

fn described(out: &mut String, parameter: &Parameter) -> fmt::Result {
    let Parameter {
        name,
        source,
        declaration,
        ..
    } = parameter;
    writeln!(out, "{name} = {}  ({source})", visible(parameter.text()))?;
    writeln!(out, "    {}", declaration.help)?;
    let (allowed, default) = (declaration.allowed(), visible(declaration.default.clone()));
    writeln!(
        out,
        "    Takes {allowed}. Default: {default}. Level {}.\n",
        declaration.level
    )
}

/// Quotes a value that would otherwise not be seen for what it is.
fn visible(text: String) -> String {
    if text.is_empty() || text.contains(char::is_control) {
        format!("{text:?}")
    } else {
        text
    }
}

fn widest<'a>(names: impl Iterator<Item = &'a String>) -> usize {
    names.map(String::len).max().unwrap_or(0)
}
