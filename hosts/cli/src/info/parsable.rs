//! The report for scripts that were written for `ompi_info --parsable`.

use std::fmt::{self, Write};

use mica_framework::Value;
use mica_registry::{Kind, Parameter, Source};

use super::report::Report;

pub fn render(report: &Report) -> Result<String, fmt::Error> {
    let mut out = String::new();
    writeln!(out, "mica:version:full:{}", report.version)?;
    writeln!(out, "path:prefix:{}", value(&report.prefix))?;
    for one in &report.components {
        let head = format!("mca:{}:{}", one.framework, one.name);
        writeln!(out, "{head}:version:\"mca:{}.0.0\"", report.abi)?;
        writeln!(out, "{head}:version:\"api:{}.0.0\"", report.abi)?;
        writeln!(
            out,
            "{head}:version:\"component:{}\"",
            one_line(&one.version)
        )?;
        writeln!(out, "{head}:chosen:{}", one.chosen)?;
        writeln!(out, "{head}:verdict:{}", value(&one.verdict))?;
    }
    for one in &report.parameters {
        parameter(&mut out, one)?;
    }
    Ok(out)
}

fn parameter(out: &mut String, one: &Parameter) -> fmt::Result {
    let Parameter {
        name,
        owner,
        declaration,
        ..
    } = one;
    let head = format!("mca:{}:{}:param:{name}", owner.framework, owner.component);
    let text = match one.value {
        Value::Integer(number) => number.to_string(),
        _ => one.text(),
    };
    let source = match &one.source {
        Source::CommandLine => "command line".to_owned(),
        Source::Environment(_) => "environment".to_owned(),
        other => other.to_string(),
    };
    let kind = match declaration.kind {
        Kind::Bool => "bool",
        Kind::Integer | Kind::Verbosity => "int",
        Kind::Size | Kind::Capacity => "size_t",
        Kind::Text | Kind::List => "string",
    };
    writeln!(out, "{head}:value:{}", value(&text))?;
    writeln!(out, "{head}:source:{}", one_line(&source))?;
    writeln!(out, "{head}:status:read-only")?;
    writeln!(out, "{head}:level:{}", declaration.level)?;
    writeln!(out, "{head}:help:{}", one_line(&declaration.help))?;
    for (number, choice) in declaration.choices.iter().enumerate() {
        writeln!(out, "{head}:enumerator:value:{number}:{}", value(choice))?;
    }
    writeln!(out, "{head}:deprecated:no")?;
    writeln!(out, "{head}:type:{kind}")?;
    writeln!(out, "{head}:disabled:false")
}

fn value(text: &str) -> String {
    match one_line(text) {
        text if text.contains(':') => format!("\"{text}\""),
        text => text,
    }
}

/// Puts a value on one line, so that no part of it passes for a further fact.
fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}
