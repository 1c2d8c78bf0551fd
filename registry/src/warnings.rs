//! What a user should hear about settings and components that do not stop the job.

use std::collections::HashSet;

use mica_framework::Value;

use crate::catalog::Catalog;
use crate::filter::Filter;
use crate::loader::Loader;
use crate::params::{Parameter, keys, nearest, open_mpi};
use crate::{Framework, Standing, Verdict};

/// The most unknown keys that are named. More mean the wrong file, which a list would not mend.
const MAX_UNKNOWN_KEYS: usize = 20;

/// All warnings, given every parameter that is declared.
pub(crate) fn collect(loader: &Loader, parameters: &[&Parameter]) -> Vec<String> {
    let catalog = &loader.catalog;
    let mut warnings = unknown_keys(catalog, parameters);
    warnings.extend(catalog.resolver.assignments.overridden());
    warnings.extend(
        catalog
            .resolver
            .assignments
            .late_file_list
            .iter()
            .map(|source| {
                format!(
                    "{}, from {source}, is ignored: set it with --mca, --tune or a variable",
                    keys::PARAM_FILES
                )
            }),
    );
    warnings.extend(absent_pml(catalog));
    if catalog.own_value(keys::SHOW_LOAD_ERRORS) == Some(&Value::Bool(true)) {
        warnings.extend(broken_files(catalog));
    }
    warnings.extend(unusable_components(loader));
    warnings
}

fn unknown_keys(catalog: &Catalog, parameters: &[&Parameter]) -> Vec<String> {
    let names = || parameters.iter().map(|parameter| parameter.name.as_str());
    let is_of_broken_file = |key: &str| {
        (catalog.skipped.iter().filter(|file| file.error().is_some()))
            .any(|file| key.starts_with(&format!("{}_{}_", file.framework, file.name)))
    };
    let mut seen: HashSet<&str> = names().collect();
    let mut unknown = (catalog.resolver.assignments.iter())
        .filter(|given| seen.insert(&given.key))
        .filter(|given| !open_mpi::is_without_effect(&given.key) && !is_of_broken_file(&given.key));
    let mut warnings: Vec<String> = (unknown.by_ref().take(MAX_UNKNOWN_KEYS))
        .map(|given| {
            format!(
                "unknown parameter {}, from {}, is ignored; the nearest name is {}",
                given.key.escape_debug(),
                given.source,
                nearest(&given.key, names()).unwrap_or_default()
            )
        })
        .collect();
    if let more @ 1.. = unknown.count() {
        warnings.push(format!("{more} more unknown parameters are ignored"));
    }
    warnings
}

fn absent_pml(catalog: &Catalog) -> Option<String> {
    let filter = Filter::parse(catalog.resolver.assignments.find("pml")).ok()?;
    let list = filter.asked()?;
    let absent = (list.names.iter()).find(|name| !["ob1", "cm"].contains(&name.as_str()))?;
    let btl = match Filter::is_btl_void(&catalog.resolver.assignments) {
        true => "; the btl setting that goes with it is ignored too",
        false => "",
    };
    Some(format!(
        "pml {absent}, from {}, is absent from Mica, which uses its own components instead{btl}",
        list.source
    ))
}

/// One line for each broken plugin file, but for those that the selection rules out.
fn broken_files(catalog: &Catalog) -> impl Iterator<Item = String> {
    catalog.skipped.iter().filter_map(|file| {
        let filter = catalog.filter(file.framework);
        let is_wanted = filter.bars([file.name.as_str()].into_iter()).is_none();
        let error = file.error().filter(|_| is_wanted)?;
        Some(format!("{error}; the job goes on without that file"))
    })
}

/// One line for each component that failed, or that was asked for and cannot run.
fn unusable_components(loader: &Loader) -> Vec<String> {
    let mut lines = Vec::new();
    for framework in Framework::all() {
        let Some(standings) = loader.standings.get(&framework) else {
            continue;
        };
        let has_list = loader.catalog.filter(framework).asked().is_some();
        for Standing { name, verdict } in standings.iter() {
            match verdict {
                Verdict::Chosen(_) | Verdict::PassedOver(_) => {}
                Verdict::Unavailable(_) if !has_list => {}
                Verdict::Unavailable(_) | Verdict::Failed(_) => lines.push(format!(
                    "the job goes on without {framework} {name}, which {verdict}"
                )),
            }
        }
    }
    lines
}
