//! Why a job cannot start with the parameters and components that it was given.

use std::path::PathBuf;
use std::sync::Arc;

use crate::{Framework, Source};

/// The result of a call into the registry.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A fault in the parameters or the components. Its text says what to try.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A parameter file cannot be read.
    #[error("cannot read the parameter file {}: {cause}", path.display())]
    UnreadableFile {
        /// The file.
        path: PathBuf,
        /// What went wrong.
        cause: String,
    },
    /// A line of a parameter file makes no sense.
    #[error("{}:{line}: {cause}", path.display())]
    Syntax {
        /// The file.
        path: PathBuf,
        /// The line, counted from 1.
        line: usize,
        /// What is wrong with it.
        cause: String,
    },
    /// A value is not one that its parameter takes.
    #[error("bad value {value:?} for {key}, from {origin}: expected {allowed}")]
    BadValue {
        /// The parameter's full name.
        key: String,
        /// The value as it was given.
        value: String,
        /// Where it was given.
        origin: Source,
        /// What the parameter takes.
        allowed: String,
    },
    /// One command line gives a parameter two values.
    #[error("--mca {key} is given twice, as {first:?} and as {second:?}; keep one")]
    GivenTwice {
        /// The parameter's full name.
        key: String,
        /// The earlier value.
        first: String,
        /// The later value.
        second: String,
    },
    /// The settings cannot pass from `mica run` to a rank.
    #[error(
        "cannot pass --mca and --tune through {variable}: {0}",
        variable = crate::environment::RUN_FLAGS
    )]
    RunFlags(String),
    /// The launcher cannot be reached.
    #[error(transparent)]
    Launcher(Arc<mica_launch::Error>),
    /// A selection list names a component that does not exist.
    #[error("there is no {framework} named {name:?}, from {origin}; {advice}")]
    NoSuchComponent {
        /// The list's framework.
        framework: Framework,
        /// The name in the list.
        name: String,
        /// Where the list was given.
        origin: Source,
        /// What there is, and where it was sought.
        advice: String,
    },
    /// A file is not a plugin that this Mica can load.
    #[error("cannot use the plugin {}: {cause}", path.display())]
    BadPlugin {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// A component that the job asked for, or gave parameters that it refuses, failed to open.
    #[error("{framework} {name}: {cause}")]
    Unusable {
        /// The component's framework.
        framework: Framework,
        /// The component's name.
        name: String,
        /// What it said when it was opened.
        cause: String,
    },
    /// No component of a framework is left.
    #[error("no {framework} can serve this job: {tried}")]
    NoneLeft {
        /// The framework.
        framework: Framework,
        /// Each component, and why it lost.
        tried: String,
    },
    /// The host's declaration of its own parameters is faulty.
    #[error("the declaration of {owner} is faulty: {cause}")]
    BadDeclaration {
        /// The parameters' prefix.
        owner: String,
        /// What is wrong with it.
        cause: String,
    },
}
