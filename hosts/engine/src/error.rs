//! Why an engine could not be made, or can no longer be used.

/// Why a process could not join its job, or open an endpoint.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JoinError {
    /// A parameter or a selection is wrong, or a component that was asked for cannot run.
    #[error(transparent)]
    Settings(#[from] mica_registry::Error),
    /// The launcher could not be reached, or broke off.
    #[error(transparent)]
    Launcher(#[from] mica_launch::Error),
    /// The ranks disagree, or the system refused something.
    #[error(transparent)]
    Other(#[from] mica_framework::Error),
}

pub fn finalized() -> mica_framework::Error {
    mica_framework::Error::failed("Mica has been finalized")
}
