//! Wraps the chosen btls' modules in the layers that were asked for.

use mica_framework::{Host, btl};

use crate::loader::{Entrant, Loader};
use crate::{Error, Framework, Result, Verdict};

impl Loader {
    /// Offers every module but `self` to each layer in turn.
    pub fn wrap_in_layers(&self, host: &Host, modules: &mut Vec<btl::Module>) -> Result<()> {
        // A job must not go on without a layer, which may be its encryption.
        let offer =
            |entrant| offer(&entrant, host, modules).map_err(mica_framework::Error::invalid);
        self.rank(Framework::LAYER, *host.job(), offer).map(drop)
    }

    /// Refuses a job that has asked for layers, and whose mtl has not opened the btls.
    pub fn check_layers(&self, mtl: &str) -> Result<()> {
        match self.catalog.filter(Framework::LAYER).asked() {
            Some(list) if !self.standings.contains_key(&Framework::LAYER) => Err(Error::Unusable {
                framework: Framework::LAYER,
                name: list.names.join(","),
                cause: format!("mtl {mtl} does not run over btls, so no layer can wrap it"),
            }),
            _ => Ok(()),
        }
    }
}

fn offer(
    entrant: &Entrant<'_>,
    host: &Host,
    modules: &mut Vec<btl::Module>,
) -> mica_framework::Result<Verdict> {
    let (component, values) = (entrant.component()?, entrant.values());
    let name = &entrant.candidate.manifest.name;
    for module in std::mem::take(modules) {
        modules.push(match module.name() {
            "self" => module,
            _ => component.wrap_btl(name, &values, host, module)?,
        });
    }
    let is_wrapped = |module: &&btl::Module| module.layers().any(|layer| layer == name);
    let mut wrapped: Vec<_> = modules
        .iter()
        .filter(is_wrapped)
        .map(|it| it.name())
        .collect();
    wrapped.dedup();
    Ok(match wrapped.is_empty() {
        true => Verdict::PassedOver("it wraps none of the chosen btls".into()),
        false => Verdict::Chosen(format!("wraps {}", wrapped.join(", "))),
    })
}
