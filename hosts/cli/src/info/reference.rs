//! docs/parameters.md, made from the declarations.

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use mica_registry::{Framework, Owner, Registry, Settings};

use super::report::{grouped, whole_registry};

const INTRODUCTION: &str = "\
# Parameters

[Configuration](configuration.md) says how to set a parameter, and `mica info` shows the values in
effect. Levels 1 to 3 are for users, 4 to 6 for tuners and 7 to 9 for developers.

This page is generated from the declarations: `cargo run -- info --reference > docs/parameters.md`.
";

pub fn render(prefix: &Path) -> Result<String> {
    // Only the install counts, not what this user or site has added or set.
    let settings = Settings::default().environment(&[]);
    let registry = whole_registry(&settings.set("mca_base_param_files", "none"), prefix)?;
    let mut out = INTRODUCTION.to_owned();
    for group in grouped(registry.parameters()).chunk_by(|a, b| a.owner == b.owner) {
        writeln!(out, "\n{}\n", heading(&registry, &group[0].owner))?;
        writeln!(out, "| Parameter | Default | Takes | Level | Meaning |")?;
        writeln!(out, "| --- | --- | --- | --- | --- |")?;
        for parameter in group {
            let declaration = &parameter.declaration;
            let default = match declaration.default.as_str() {
                "" => "empty".to_owned(),
                text => format!("`{}`", cell(text)),
            };
            let (allowed, help) = (cell(&declaration.allowed()), cell(&declaration.help));
            let (name, level) = (&parameter.name, declaration.level);
            writeln!(
                out,
                "| `{name}` | {default} | {allowed} | {level} | {help} |"
            )?;
        }
    }
    Ok(out)
}

fn heading(
    registry: &Registry,
    Owner {
        framework,
        component,
    }: &Owner,
) -> String {
    if component == "base" {
        return format!("## {framework}");
    }
    let candidate = Framework::from_name(framework).and_then(|one| {
        registry
            .candidates(one)
            .find(|it| it.manifest.name == *component)
    });
    let summary =
        candidate.map(|one| format!("\n\n{}.", one.manifest.summary.trim_end_matches('.')));
    format!("### {framework} {component}{}", summary.unwrap_or_default())
}

fn cell(text: &str) -> String {
    text.replace('|', "\\|").replace('\n', " ")
}
