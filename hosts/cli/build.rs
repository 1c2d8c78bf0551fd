//! Builds the C libraries and their header, and embeds them on top of the standard plugins.

fn main() -> anyhow::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "bundled")]
    embed()?;
    Ok(())
}

#[cfg(feature = "bundled")]
fn embed() -> anyhow::Result<()> {
    use std::path::Path;

    use anyhow::Context;
    use mica_bundle_build::{Stage, Workspace, watch};

    let workspace = Workspace::enclosing()?;
    let mut stage = Stage::new()?;
    stage.inherit(Path::new(&std::env::var("DEP_MICA_BUNDLE_PREFIX")?))?;
    for library in workspace.build(|package| !package.install.is_empty())? {
        let path = Path::new(&library.package.install[0]);
        stage.add(&library.file, path)?;
        let name = path.file_name().context("a library has no name")?;
        for link in &library.package.install[1..] {
            stage.link(Path::new(link), Path::new(name))?;
        }
        let generated = library.generated.map(|out| out.join("prefix"));
        if let Some(generated) = generated.filter(|folder| folder.is_dir()) {
            stage.add(&generated, Path::new(""))?;
        }
    }
    // `mica plugin new` makes crates that depend on this copy of the framework.
    for name in ["Cargo.toml", "Cargo.lock", "framework"] {
        let source = workspace.root().join(name);
        watch(&source);
        stage.add(&source, &Path::new("share/mica/source").join(name))?;
    }
    stage.finish("Some(&mica_bundle::PLUGINS)")
}
