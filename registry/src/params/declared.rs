//! Parameters that a crate of the host declares when it is linked in.

use super::{Owner, Parameter, Resolver};
use crate::{Error, Result, linked};

/// A group of a host's parameters, which every registry of the process checks and lists. Register
/// it with `inventory::submit!`, and read it with [`values_of`](crate::Registry::values_of).
#[derive(Debug, Clone, Copy)]
pub struct Declared {
    /// What their names start with, such as `mpi`.
    pub prefix: &'static str,
    /// [`DECLARATIONS`](mica_framework::Params::DECLARATIONS) of their struct.
    pub declarations: &'static str,
}

inventory::collect!(Declared);

/// Every group that is linked in, with its values.
pub(crate) fn resolve_all(resolver: &Resolver) -> Result<Vec<(Declared, Vec<Parameter>)>> {
    (inventory::iter::<Declared>.into_iter())
        .map(|group| Ok((*group, resolve(resolver, group.prefix, group.declarations)?)))
        .collect()
}

/// The parameters `<prefix>_<field>`, in the order of their declarations.
pub(crate) fn resolve(
    resolver: &Resolver,
    prefix: &str,
    declarations: &str,
) -> Result<Vec<Parameter>> {
    let (framework, component) = prefix.split_once('_').unwrap_or((prefix, "base"));
    let declarations = linked::declarations(declarations).map_err(|it| faulty(prefix, it))?;
    (declarations.into_iter())
        .map(|one| {
            resolver.named(
                format!("{prefix}_{}", one.name),
                Owner::new(framework, component),
                one,
            )
        })
        .collect()
}

pub(crate) fn faulty(prefix: &str, cause: impl ToString) -> Error {
    Error::BadDeclaration {
        owner: format!("{prefix}_*"),
        cause: cause.to_string(),
    }
}
