//! What to tell a user who gives a flag that `mica run` does not have.

use std::ffi::OsStr;

use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::flags::Args;

/// Flags of Open MPI's `mpirun`, and what to do without them.
const ADVICE: &[(&[&str], &str)] = &[
    (
        &["rank-by", "bycore"],
        "ranks are numbered in the order in which `--map-by` deals them out; use `--map-by slot` \
         to fill each host in turn, or `--map-by node` to go round them",
    ),
    (
        &["cpu-set", "cpu-list"],
        "ranks stay on the processors that `mica run` may use, so put `taskset -c LIST` before it",
    ),
    (
        &["rankfile", "rf"],
        "place ranks with `--host`, `--map-by` and `--bind-to`",
    ),
    (
        &["app", "configfile"],
        "give the programs on the command line, as in `-n 1 ./a : -n 3 ./b`",
    ),
    (
        &["nooversubscribe"],
        "leave out `-n`, and the job has as many ranks as there are slots",
    ),
    (
        &["report-state-on-timeout", "get-stack-traces"],
        "`--timeout` always reports what each rank waits for",
    ),
];

/// The name of the flag in `word`, if it is one of those with advice.
pub(crate) fn flag_in(word: &OsStr) -> Option<&str> {
    let flag = word.to_str()?.strip_prefix('-')?.split('=').next()?;
    let name = flag.trim_start_matches('-');
    advice_on(name).and(Some(name))
}

fn advice_on(name: &str) -> Option<&'static str> {
    let (_, advice) = ADVICE.iter().find(|(names, _)| names.contains(&name))?;
    Some(advice)
}

/// Replaces clap's tips for an unknown flag, which name hidden flags and take it for a program.
pub(crate) fn advise(mut error: clap::Error) -> clap::Error {
    if error.kind() != ErrorKind::UnknownArgument {
        return error;
    }
    error.remove(ContextKind::Suggested);
    error.remove(ContextKind::Usage);
    let similar = error.remove(ContextKind::SuggestedArg);
    let given = error.get(ContextKind::InvalidArg).map(ToString::to_string);
    if let Some(advice) = given.and_then(|flag| advice_on(flag.trim_start_matches('-'))) {
        let tip = ContextValue::StyledStrs(vec![advice.into()]);
        error.insert(ContextKind::Suggested, tip);
    } else if let Some(flag) = similar.filter(|flag| is_in_help(&flag.to_string())) {
        error.insert(ContextKind::SuggestedArg, flag);
    }
    error
}

fn is_in_help(flag: &str) -> bool {
    (Args::flags().get_arguments())
        .any(|it| !it.is_hide_set() && it.get_long() == flag.strip_prefix("--"))
}
