//! The nested cargo: which crates Mica's workspace has, and building some of them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{cargo_variable, profile_folder, watch};

/// Set for the nested cargo, whose lock a second level of nesting would wait on for ever.
const NESTED: &str = "MICA_BUNDLE_NESTED";

/// Starts of the variables that describe the outer package, and would mislead nested build scripts.
const OUTER_ONLY: [&str; 7] = [
    "CARGO_CFG_",
    "CARGO_FEATURE_",
    "CARGO_MANIFEST_",
    "CARGO_PKG_",
    "DEP_",
    "OUT_DIR",
    "RUSTC_WORKSPACE_WRAPPER",
];

/// Mica's workspace, wherever cargo has put it.
pub struct Workspace {
    root: PathBuf,
    /// One for all build scripts, so that what their libraries share is compiled once.
    target: PathBuf,
}

/// A crate of the workspace that builds a shared library.
pub struct Package {
    id: String,
    /// Its folder, relative to the top of the workspace.
    pub folder: PathBuf,
    /// `package.metadata.mica.install`: its path in a prefix, then the names that link to it.
    pub install: Vec<String>,
}

/// What building a [`Package`] gave.
pub struct Library {
    /// The package that was built.
    pub package: Package,
    /// The shared library.
    pub file: PathBuf,
    /// The `OUT_DIR` of its build script, if it has one.
    pub generated: Option<PathBuf>,
}

impl Workspace {
    /// The workspace around the running build script, whose crate lies in `hosts/`.
    pub fn enclosing() -> Result<Self> {
        ensure!(
            env::var_os(NESTED).is_none(),
            "an embedded library depends on the embedding; turn off the default features of its mica-mpi"
        );
        let package = PathBuf::from(cargo_variable("CARGO_MANIFEST_DIR")?);
        let root = package.ancestors().nth(2);
        let root = root.filter(|root| root.join("framework").is_dir()).context(
            "the feature `bundled` needs Mica's whole repository; depend on it by git URL or path, or turn the feature off",
        )?;
        watch(&root.join("Cargo.toml"));
        watch(&root.join("Cargo.lock"));
        Ok(Self {
            root: root.to_owned(),
            target: target_folder(root)?,
        })
    }

    /// The top folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Builds the shared libraries that `wanted` accepts, in the outer build's profile.
    /// Under clippy it builds none, as nothing will run.
    pub fn build(&self, wanted: impl Fn(&Package) -> bool) -> Result<Vec<Library>> {
        let mut packages = self.packages()?;
        packages.retain(wanted);
        if packages.is_empty() || under_clippy() {
            return Ok(Vec::new());
        }
        let mut command = self.build_command()?;
        command.args(["--package", "mica-bundle-features"]);
        for package in &packages {
            command.args(["--package", &package.id]);
        }
        let messages = json_lines(&mut command)?;
        let libraries = packages.into_iter();
        let libraries = libraries.map(|package| library(package, &messages));
        let libraries = libraries.collect::<Result<Vec<_>>>()?;
        self.watch_sources(&libraries, &messages)?;
        Ok(libraries)
    }

    fn packages(&self) -> Result<Vec<Package>> {
        let arguments = ["metadata", "--no-deps", "--format-version=1"];
        let metadata = json_lines(self.cargo()?.args(arguments))?;
        let packages = metadata.iter().flat_map(|all| items(&all["packages"]));
        packages
            .filter(|package| items(&package["targets"]).any(is_shared_library))
            .map(|package| {
                let manifest = Path::new(text(&package["manifest_path"])?);
                let folder = manifest.parent().unwrap_or(manifest);
                Ok(Package {
                    id: text(&package["id"])?.to_owned(),
                    folder: folder.strip_prefix(&self.root)?.to_owned(),
                    install: items(&package["metadata"]["mica"]["install"])
                        .map(|path| text(path).map(str::to_owned))
                        .collect::<Result<_>>()?,
                })
            })
            .collect()
    }

    fn cargo(&self) -> Result<Command> {
        let mut command = Command::new(cargo_variable("CARGO")?);
        command.env(NESTED, "1");
        for (name, value) in env::vars_os() {
            let label = name.to_string_lossy();
            let no_flags = label == "CARGO_ENCODED_RUSTFLAGS" && value.is_empty();
            if no_flags || OUTER_ONLY.iter().any(|start| label.starts_with(start)) {
                command.env_remove(name);
            }
        }
        Ok(command)
    }

    fn build_command(&self) -> Result<Command> {
        let mut command = self.cargo()?;
        command.args(["build", "--locked", "--lib"]);
        command.arg("--message-format=json-render-diagnostics");
        // The outer cargo holds the locks of both folders that the user may have configured.
        command.arg("--target-dir").arg(&self.target);
        command.arg(format!("--config=build.build-dir={:?}", self.target));
        if cargo_variable("PROFILE")? == "release" {
            command.arg("--release");
        }
        let target = cargo_variable("TARGET")?;
        if target != cargo_variable("HOST")? {
            command.args(["--target", &target]);
        }
        if let Ok(linker) = env::var("RUSTC_LINKER") {
            command.arg(format!("--config=target.{target}.linker={linker:?}"));
        }
        Ok(command)
    }

    /// Watches exactly the files of the workspace that went into `libraries`.
    fn watch_sources(&self, libraries: &[Library], messages: &[Value]) -> Result<()> {
        let manifests = messages.iter().filter_map(|m| m["manifest_path"].as_str());
        let mut sources: BTreeSet<_> = manifests.map(PathBuf::from).collect();
        for library in libraries {
            // A Makefile rule, `LIBRARY: SOURCE SOURCE`, in which spaces are escaped.
            let rule = fs::read_to_string(library.file.with_extension("d"))?;
            let rule = rule.replace("\\ ", "\0");
            let words = rule.split_whitespace().skip(1);
            sources.extend(words.map(|word| self.root.join(word.replace('\0', " "))));
        }
        sources.retain(|path| path.starts_with(&self.root) && !path.starts_with(&self.target));
        sources.iter().for_each(|path| watch(path));
        Ok(())
    }
}

/// Cargo tells sources apart by their paths within the workspace and their times. So where several
/// checkouts may share the outer folder, as when a git dependency moves, each gets its own.
fn target_folder(root: &Path) -> Result<PathBuf> {
    let outer = profile_folder()?;
    if outer.starts_with(root) {
        return Ok(outer.join("mica-libraries"));
    }
    let checkout = blake3::hash(root.as_os_str().as_encoded_bytes()).to_hex();
    Ok(outer.join(format!("mica-libraries-{}", &checkout[..8])))
}

/// Cargo names the wrapper only for members of the workspace being linted, and keeps their
/// build scripts' output apart from that of real builds.
fn under_clippy() -> bool {
    env::var_os("RUSTC_WORKSPACE_WRAPPER")
        .is_some_and(|wrapper| Path::new(&wrapper).ends_with("clippy-driver"))
}

fn library(package: Package, messages: &[Value]) -> Result<Library> {
    let about = || messages.iter().filter(|m| m["package_id"] == *package.id);
    let file = about()
        .filter(|message| is_shared_library(&message["target"]))
        .flat_map(|message| items(&message["filenames"]))
        .filter_map(Value::as_str)
        .find(|file| file.ends_with(".so"))
        .with_context(|| format!("{} gave no shared library", package.folder.display()))?;
    let generated = about().find_map(|message| message["out_dir"].as_str());
    Ok(Library {
        file: file.into(),
        generated: generated.map(PathBuf::from),
        package,
    })
}

fn json_lines(command: &mut Command) -> Result<Vec<Value>> {
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(
        output.status.success(),
        "building Mica's shared libraries failed; cargo's messages are above"
    );
    let lines = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    Ok(lines.collect::<Result<_, _>>()?)
}

fn is_shared_library(target: &Value) -> bool {
    items(&target["kind"]).any(|kind| kind == "cdylib")
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> Result<&str> {
    value
        .as_str()
        .with_context(|| format!("expected text from cargo, got {value}"))
}
