//! The variables that launchers give a rank.

/// The variable in which `mica run` tells a rank which of the job's programs it runs, when it has
/// delegated the job to a launcher that sees only one.
pub const APP_NUMBER_VARIABLE: &str = "MICA_RUN_APP_NUMBER";

/// The variable in which `mica run` gives its job a name that no other has.
pub const JOB_VARIABLE: &str = "MICA_RUN_JOB";

/// The number in an environment variable, if it holds one.
pub(crate) fn number_in(variable: &str) -> Option<u32> {
    std::env::var(variable).ok()?.trim().parse().ok()
}

/// The number of this rank's program, given what the launcher takes it to be.
pub(crate) fn app_number(from_launcher: Option<u32>) -> u32 {
    number_in(APP_NUMBER_VARIABLE)
        .or(from_launcher)
        .unwrap_or(0)
}
