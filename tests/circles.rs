//! `.ci/circles`, the check that no files import each other in a circle.

use std::fs;
use std::process::Command;

use crate::support::{need_program, repository};

/// What the check prints for a crate of these files, if it fails.
fn circles_in(files: &[(&str, &str)]) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let mut check = Command::new("python3");
    check.arg(repository().join(".ci/circles")).arg(".");
    let output = check.current_dir(&folder).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    (!output.status.success()).then(|| String::from_utf8(output.stdout).unwrap())
}

#[test]
fn a_circle_is_found_however_its_imports_are_spelled() {
    if need_program("python3", "python3-venv").is_none() {
        return;
    }
    let crate_with = |inner| {
        circles_in(&[
            ("lib.rs", "mod a; mod b; pub use a::A; pub use b::{B, f};"),
            ("a.rs", "use crate::B; pub struct A(B);"),
            ("b/mod.rs", "mod inner; pub use inner::*;"),
            ("b/inner.rs", &format!("pub struct B; {inner}")),
        ])
    };
    for import in [
        "use crate::A;",
        "use crate::{a::{self, A as Other}};",
        "use crate::*; pub fn f(_: A) {}",
        "pub fn f(_: super::super::a::A) {}",
    ] {
        let report = crate_with(import).expect(import);
        assert!(report.starts_with("2 files"), "{report}");
        assert!(report.contains("a.rs -> b/inner.rs: B"), "{report}");
    }
    for harmless in [
        "// use crate::A;\n",
        "const TEXT: &str = \"crate::A\";",
        "#[cfg(test)] mod tests { use crate::A; }",
    ] {
        assert_eq!(crate_with(harmless), None, "{harmless}");
    }
}
