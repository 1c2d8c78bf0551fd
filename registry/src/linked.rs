//! Components of frameworks that take no plugins, and so need no ABI. The registry ranks them and
//! holds their parameters; their own crate opens them by name.

use serde::Deserialize;

use crate::{Declaration, Framework, Manifest, Reach};

/// The manifest of such a component. Register it with `inventory::submit!`.
pub struct Linked {
    /// The interface that it implements.
    pub framework: Framework,
    /// Its name in selection lists and parameters.
    pub name: &'static str,
    /// One line on what it is for.
    pub summary: &'static str,
    /// Its default priority.
    pub priority: u32,
    /// [`DECLARATIONS`](mica_framework::Params::DECLARATIONS) of its parameters, or nothing.
    pub parameters: &'static str,
}

inventory::collect!(Linked);

impl From<&mica_launch::Client> for Linked {
    fn from(client: &mica_launch::Client) -> Self {
        Self {
            framework: Framework::LAUNCH,
            name: client.name,
            summary: client.summary,
            priority: client.priority,
            parameters: "",
        }
    }
}

impl Linked {
    pub(crate) fn manifest(&self) -> Result<Manifest, String> {
        Ok(Manifest {
            framework: self.framework,
            name: self.name.into(),
            version: env!("CARGO_PKG_VERSION").into(),
            summary: self.summary.into(),
            priority: self.priority,
            reach: Reach::default(),
            aliases: Vec::new(),
            parameters: declarations(self.parameters)?,
        })
    }
}

/// Reads what `derive(Params)` wrote.
pub(crate) fn declarations(text: &str) -> Result<Vec<Declaration>, String> {
    #[derive(Deserialize)]
    struct Declarations {
        #[serde(default)]
        param: Vec<Declaration>,
    }
    let all: Declarations = toml::from_str(text).map_err(|error| error.to_string())?;
    Ok(all.param)
}
