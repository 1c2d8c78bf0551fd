//! The engine's errors at start-up, sorted into MPI's classes.

pub(crate) use mica_datatype::error;
use mica_datatype::{Error, ErrorClass};
use mica_engine::JoinError;

/// The error for a job that cannot be joined, or an endpoint that cannot be opened.
pub(crate) fn joining(error: impl Into<JoinError>) -> Error {
    match error.into() {
        JoinError::Other(error) => error.into(),
        JoinError::Settings(error) if !matches!(error, mica_registry::Error::Launcher(_)) => {
            Error::new(ErrorClass::Arg, error.to_string())
        }
        error => Error::new(ErrorClass::Other, error.to_string()),
    }
}
