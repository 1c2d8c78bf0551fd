//! The names of frameworks and components, as `mica plugin` takes them.

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use mica_registry::{Candidate, Framework, Location, Registry, Settings};

pub fn framework_parser() -> impl TypedValueParser<Value = Framework> {
    PossibleValuesParser::new(Framework::all().map(Framework::name))
        .try_map(|name| framework(&name))
}

pub fn framework(name: &str) -> Result<Framework> {
    Framework::from_name(&name.to_ascii_lowercase()).with_context(|| {
        let names: Vec<_> = Framework::all().map(Framework::name).collect();
        format!("{name:?} is no framework; those are {}", names.join(", "))
    })
}

/// Refuses a name under which no job would load a plugin. Returns whether it is a standard plugin's.
pub fn vet_name(framework: Framework, name: &str) -> Result<bool> {
    // No parameter file is read: one may well ask for the plugin that is yet to come.
    let standard = crate::prefix::locate()?.join("lib/mica");
    let settings = Settings::default().environment(&[]).plugin_folder(standard);
    let registry = Registry::new(&settings, None)?;
    let has_it = |one: &&Candidate| one.manifest.names().any(|its| its == name);
    let Some(namesake) = registry.candidates(framework).find(has_it) else {
        return Ok(false);
    };
    ensure!(
        namesake.manifest.name == name,
        "{name} is another name of {framework} {}; give the plugin a name of its own",
        namesake.manifest.name
    );
    ensure!(
        matches!(namesake.location, Location::File(_)),
        "{framework} {name} is built into Mica, so no job would load this plugin; rename it"
    );
    Ok(true)
}

/// As [`vet_name`], and says what taking a standard plugin's name leads to.
pub fn vet_name_and_warn(framework: Framework, name: &str) -> Result<()> {
    if vet_name(framework, name)? {
        eprintln!(
            "mica: warning: Mica has a {framework} {name} already; while this one is installed, \
             all your jobs use it in its place"
        );
    }
    Ok(())
}
