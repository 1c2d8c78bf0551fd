//! Parameters: their declarations, their sources, and the values that result.

pub(crate) mod assignments;
mod conf;
pub(crate) mod declaration;
pub(crate) mod declared;
pub(crate) mod file;
pub(crate) mod keys;
pub(crate) mod number;
pub(crate) mod open_mpi;
pub(crate) mod own;
pub(crate) mod source;

use mica_framework::Value;

use self::assignments::Assignments;
use self::declaration::Declaration;
use self::source::Source;
use crate::environment::Environment;
use crate::{Error, Result};

/// A declared parameter with its checked value.
#[derive(Debug, Clone)]
pub struct Parameter {
    /// The full name, such as `btl_tcp_links`.
    pub name: String,
    /// Whose parameter it is.
    pub owner: Owner,
    /// Its type, default and help.
    pub declaration: Declaration,
    /// The effective value.
    pub value: Value,
    /// Where the value comes from.
    pub source: Source,
}

/// The group that a parameter belongs to, as `mica info --param` names it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Owner {
    /// A framework, `mca` for the registry, or a host's prefix such as `mpi`.
    pub framework: String,
    /// The component, or `base` for what belongs to the whole framework.
    pub component: String,
}

impl Owner {
    pub(crate) fn new(framework: &str, component: &str) -> Self {
        Self {
            framework: framework.to_owned(),
            component: component.to_owned(),
        }
    }

    pub(crate) fn base(framework: &str) -> Self {
        Self::new(framework, "base")
    }
}

impl Parameter {
    /// The value as a user would type it.
    pub fn text(&self) -> String {
        self.declaration.show(&self.value)
    }
}

/// Gives declarations their values.
#[derive(Debug)]
pub(crate) struct Resolver {
    pub assignments: Assignments,
    pub environment: Environment,
}

impl Resolver {
    /// The parameter `<framework>_<component>_<name>`.
    pub fn member(&self, owner: &Owner, declaration: Declaration) -> Result<Parameter> {
        let name = format!(
            "{}_{}_{}",
            owner.framework, owner.component, declaration.name
        );
        self.named(name, owner.clone(), declaration)
    }

    pub fn named(&self, name: String, owner: Owner, declaration: Declaration) -> Result<Parameter> {
        let (value, source) = match self.assignments.find(&name) {
            Some(given) => {
                let value = declaration.parse(&self.environment.expand_home(&given.text));
                let value = value.ok_or_else(|| given.refused(declaration.allowed()))?;
                (value, given.source.clone())
            }
            None => {
                let value = declaration.default_value();
                let value = value.map_err(|cause| Error::BadDeclaration {
                    owner: name.clone(),
                    cause,
                })?;
                (value, Source::Default)
            }
        };
        Ok(Parameter {
            name,
            owner,
            declaration,
            value,
            source,
        })
    }
}

/// The one of `names` that `wrong` is most likely a misspelling of.
pub(crate) fn nearest<'a>(wrong: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    // Keys come from outside; the distance costs the product of the two lengths.
    let wrong: String = wrong.chars().take(100).collect();
    names.min_by_key(|name| strsim::osa_distance(&wrong, name))
}
