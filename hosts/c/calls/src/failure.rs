//! A failed call, from the check that notices it to the error handler.

use std::fmt::Display;

use mica::{ErrorClass, Rank};

use crate::objects::{Kind, errhandler};
use crate::{error_codes, exceptions, process};

/// Stands for the communicator or window of a call that has neither.
pub const NO_OWNER: u32 = 0;

pub type Result<T = ()> = std::result::Result<T, Failure>;

/// Why a call failed. Its constructors are out of line, to keep checks small.
pub struct Failure(Box<Details>);

struct Details {
    code: i32,
    message: String,
    /// Whose error handler hears of it, where that is not the call's own communicator or window.
    owner: Option<u32>,
}

impl Failure {
    #[cold]
    pub fn new(class: ErrorClass, message: impl Into<String>) -> Self {
        Self::with_code(error_codes::of_class(class), message.into())
    }

    #[cold]
    pub fn with_code(code: i32, message: String) -> Self {
        Self(Box::new(Details {
            code,
            message,
            owner: None,
        }))
    }

    #[cold]
    pub fn argument(class: ErrorClass, name: &str, problem: impl Display) -> Self {
        Self::new(class, format!("{name} {problem}"))
    }

    #[cold]
    pub fn number(class: ErrorClass, name: &str, value: i64, problem: &str) -> Self {
        Self::new(class, format!("{name} is {value}, but {problem}"))
    }

    #[cold]
    pub fn rank(class: ErrorClass, name: &str, value: i64, size: Rank) -> Self {
        Self::number(
            class,
            name,
            value,
            &format!("the ranks go from 0 to {}", size - 1),
        )
    }

    #[cold]
    pub fn handle(kind: &Kind, name: &str, raw: u32) -> Self {
        if let (ErrorClass::Comm, Err(failure)) = (kind.class, process::universe()) {
            return failure;
        }
        let noun = kind.noun;
        let problem = if raw == kind.null.handle() {
            format!("is the null {noun}")
        } else {
            format!("({raw:#x}) is not a valid {noun}; it may have been freed")
        };
        Self::argument(kind.class, name, problem)
    }

    pub fn owned_by(mut self, owner: u32) -> Self {
        self.0.owner = Some(owner);
        self
    }

    pub fn code(&self) -> i32 {
        self.0.code
    }

    /// The failure of a call in which this was the failure of request `index`, among others.
    pub fn in_status(mut self, index: usize) -> Self {
        let Details { code, message, .. } = &mut *self.0;
        *message = format!("request {index}: {message} ({})", error_codes::name(*code));
        *code = error_codes::of_class(ErrorClass::InStatus);
        self
    }

    #[cold]
    fn raise(self, function: &str, owner: u32) -> i32 {
        let Details {
            code,
            message,
            owner: own,
        } = *self.0;
        let message = format!("{function}: {message}");
        error_codes::remember(code, &message);
        // The exception of a callback takes the place of the error that it has caused.
        match exceptions::is_pending() {
            true => code,
            false => errhandler::invoke(own.unwrap_or(owner), code, &message),
        }
    }
}

impl From<mica::Error> for Failure {
    #[cold]
    fn from(error: mica::Error) -> Self {
        match error.callback_code() {
            Some(code) => Self::with_code(code, error.to_string()),
            None => Self::new(error.class(), error.to_string()),
        }
    }
}

/// Ends a call: gives a failure to the error handler of `owner`, and returns the error code.
#[inline]
pub fn finish(result: Result, function: &str, owner: u32) -> i32 {
    match result {
        Ok(()) => 0,
        Err(failure) => failure.raise(function, owner),
    }
}

/// Fails a call to a function of an `area` that Mica does not implement.
#[cold]
pub fn unsupported(function: &str, area: &str, owner: u32) -> i32 {
    let message = format!("Mica does not implement this function ({area})");
    Failure::new(ErrorClass::UnsupportedOperation, message).raise(function, owner)
}

/// The same, for a function that mpi4py binds weakly. Its users test for the feature by catching
/// the `NotImplementedError` that the name's absence gives, while other programs do not load
/// without the name. So mpi4py gets the code that it turns into that exception.
#[cold]
pub fn unavailable(function: &str, area: &str, owner: u32) -> i32 {
    const MPI4PY_UNAVAILABLE: i32 = 0xaaaa_aaaa_u32 as i32;
    match process::calling_file() {
        Some(file) if file.parent().is_some_and(|it| it.ends_with("mpi4py")) => MPI4PY_UNAVAILABLE,
        _ => unsupported(function, area, owner),
    }
}
