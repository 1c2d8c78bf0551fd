//! What a component says about itself, readable without running any of its code.

use std::path::Path;

use serde::Deserialize;

use crate::{Declaration, Error, Framework, Result, discovery};

/// Which peers a btl or an mtl can reach. It decides which jobs load the component.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reach {
    /// The rank itself.
    Process,
    /// The ranks on the same host.
    Host,
    /// The same host, and those others that share special hardware with it.
    Fabric,
    /// Every rank.
    #[default]
    Network,
}

/// A component's name, rank and parameters.
#[derive(Debug, Clone, Deserialize)]
pub struct Manifest {
    /// The interface that it implements.
    pub framework: Framework,
    /// Its name in selection lists and parameters.
    pub name: String,
    /// The version of its crate.
    pub version: String,
    /// One line on what it is for.
    #[serde(default)]
    pub summary: String,
    /// Its default priority; for a btl, its exclusivity.
    pub priority: u32,
    /// Which peers it can reach.
    #[serde(default)]
    pub reach: Reach,
    /// Other names that it answers to.
    #[serde(default)]
    pub aliases: Vec<String>,
    /// Its parameters, in the order in which it takes their values.
    #[serde(default, rename = "param")]
    pub parameters: Vec<Declaration>,
}

impl Manifest {
    /// Reads the manifest of a plugin file, and checks that the file is whole and fits this Mica.
    pub fn of_plugin(path: &Path) -> Result<Self> {
        discovery::elf::manifest_text(path)
            .and_then(|text| Self::parse(&text))
            .map_err(|cause| Error::BadPlugin {
                path: path.to_owned(),
                cause,
            })
    }

    /// The name under which the registry finds this component's plugin.
    pub fn file_name(&self) -> String {
        format!("libmca_{}_{}.so", self.framework, self.name)
    }

    /// Its name and its aliases.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.name)
            .chain(&self.aliases)
            .map(String::as_str)
    }

    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let damaged =
            |error: toml::de::Error| format!("its manifest is damaged: {}", error.message());
        let table = toml::de::DeTable::parse(text).map_err(damaged)?;
        // Another ABI may lay the rest out differently, so its number is read first.
        let abi = table.get_ref().get("abi");
        let abi = abi.and_then(|abi| abi.get_ref().as_integer());
        let abi = abi.ok_or("its manifest has no ABI version")?.as_str();
        let ours = mica_framework::abi::VERSION;
        if abi != ours {
            return Err(format!(
                "it was built for plugin ABI {abi} and this Mica has ABI {ours}, so rebuild it \
                 against this Mica's mica-framework"
            ));
        }
        let manifest = Self::deserialize(toml::de::Deserializer::from(table)).map_err(damaged)?;
        if let Some(name) = manifest.names().find(|&name| !is_component_name(name)) {
            return Err(format!("{name:?} cannot be a component's name"));
        }
        for declaration in &manifest.parameters {
            declaration.default_value()?;
        }
        Ok(manifest)
    }
}

/// Whether a component may have this name. `base` stands for a whole framework in parameters.
pub fn is_component_name(name: &str) -> bool {
    is_name(name) && name != "base"
}

/// Whether this has the form of a name: lower-case letters, digits and `_`.
pub(crate) fn is_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    !name.is_empty() && name.chars().all(is_allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "abi = 2\nframework = 'btl'\nname = 'acme'\nversion = '1.0.0'\npriority = 5\n\
        [[param]]\nname = 'depth'\ntype = 'integer'\ndefault = '4'\nhelp = ''\nmax = 8\n";

    #[test]
    fn fields_of_a_newer_framework_are_skipped() {
        let manifest = Manifest::parse(&format!("colour = 'blue'\n{GOOD}")).unwrap();
        assert_eq!(manifest.file_name(), "libmca_btl_acme.so");
    }

    #[test]
    fn a_faulty_manifest_is_refused_in_one_line() {
        for (good, bad, cause) in [
            (
                "abi = 2\nframework",
                "abi = 7\nkind",
                "built for plugin ABI 7",
            ),
            ("abi = 2", "", "no ABI version"),
            ("'acme'", "'../acme'", "cannot be a component's name"),
            ("'4'", "'9'", "the default of depth"),
            ("priority = 5", "priority", "damaged"),
        ] {
            let refusal = Manifest::parse(&GOOD.replace(good, bad)).unwrap_err();
            assert!(refusal.contains(cause), "{refusal}");
            assert_eq!(refusal.lines().count(), 1);
        }
    }
}
