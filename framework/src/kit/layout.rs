//! Declarations of a vendor's constants and structures, each of which a test compares with the
//! vendor's header. Mica builds without the headers, so nothing else would notice a mistake.

use std::io::Write;
use std::process::{Command, Stdio};

/// Declares constants and structures under their C names, and `layout_facts()` for [`check`].
///
/// - A `whole` structure is one that Mica allocates. It is zero by default, so it holds only
///   numbers and raw pointers, and its size is checked.
/// - A `prefix` is the start of a structure that the library allocates.
/// - `name = "c.path"` is for a member of a union, or one whose name is a Rust keyword.
/// - A field whose name starts with `_` stands for members that Mica does not use.
#[macro_export]
macro_rules! declarations {
    (
        $(const $constant:ident: $constant_type:ty = $value:expr;)*
        $(struct $name:ident = $extent:ident $c_name:literal {
            $($field:ident $(= $path:literal)?: $type:ty,)*
        })*
    ) => {
        $(pub const $constant: $constant_type = $value;)*
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name { $(pub $field: $type,)* }
            $crate::declarations!(@$extent $name);
        )*

        /// C expressions, and the values that they must have.
        #[cfg(test)]
        fn layout_facts() -> Vec<(String, u64)> {
            let mut facts = vec![$((stringify!($constant).to_owned(), $constant as u64),)*];
            $(
                if stringify!($extent) == "whole" {
                    facts.push((format!("sizeof({})", $c_name), size_of::<$name>() as u64));
                }
                $(facts.extend($crate::kit::layout::member(
                    $c_name,
                    [$($path,)? stringify!($field)][0],
                    std::mem::offset_of!($name, $field),
                    size_of::<$type>(),
                ));)*
            )*
            facts
        }
    };
    (@prefix $name:ident) => {};
    (@whole $name:ident) => {
        impl Default for $name {
            #[inline]
            fn default() -> Self {
                // SAFETY: a whole structure holds only numbers and raw pointers.
                unsafe { std::mem::zeroed() }
            }
        }
    };
}

/// The facts about one member.
#[doc(hidden)]
pub fn member(structure: &str, path: &str, offset: usize, size: usize) -> Vec<(String, u64)> {
    if path.starts_with('_') {
        return Vec::new();
    }
    vec![
        (format!("offsetof({structure}, {path})"), offset as u64),
        (format!("sizeof((({structure} *)0)->{path})"), size as u64),
    ]
}

/// Whether the C compiler finds these headers.
pub fn has_headers(headers: &[&str]) -> bool {
    check(headers, &[]).is_ok()
}

/// Has the C compiler confirm each fact. The error is what the compiler said.
pub fn check(headers: &[&str], facts: &[(String, u64)]) -> Result<(), String> {
    let includes = ["stddef.h"].iter().chain(headers);
    let includes = includes.map(|header| format!("#include <{header}>\n"));
    let assertions = facts.iter().map(|(expression, value)| {
        format!("_Static_assert((unsigned long long)({expression}) == {value}ull, \"\");\n")
    });
    let source: String = includes.chain(assertions).collect();
    let compile = || {
        let mut compiler = Command::new("cc")
            .args(["-fsyntax-only", "-w", "-xc", "-"])
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        if let Some(mut input) = compiler.stdin.take() {
            input.write_all(source.as_bytes())?;
        }
        compiler.wait_with_output()
    };
    let output = compile().map_err(|cause| format!("cc: {cause}"))?;
    let complaints = String::from_utf8_lossy(&output.stderr);
    if output.status.success() {
        return Ok(());
    }
    // The compiler cannot quote lines of its standard input.
    let blamed = |&(number, _): &(usize, &str)| complaints.contains(&format!("<stdin>:{number}:"));
    let lines: Vec<_> = (1..)
        .zip(source.lines())
        .filter(blamed)
        .map(|(_, line)| line)
        .collect();
    Err(format!("{complaints}{}", lines.join("\n")))
}

/// The body of a plugin's layout test. Without the headers it skips, which CI does not allow if
/// a Debian `package` has them.
pub fn test(headers: &[&str], package: Option<&str>, facts: &[(String, u64)]) {
    if has_headers(headers) {
        return check(headers, facts).unwrap_or_else(|complaints| panic!("{complaints}"));
    }
    let source = package.unwrap_or("no package");
    let why = format!("<{}> is missing; {source} has it", headers[0]);
    assert!(
        package.is_none() || std::env::var_os("CI").is_none(),
        "{why}"
    );
    // `eprintln!` would be captured.
    let _ = writeln!(std::io::stderr(), "skipped the layout test: {why}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_offset_is_named() {
        let facts = |offset| member("struct timespec", "tv_nsec", offset, 8);
        check(&["time.h"], &facts(8)).unwrap();
        let complaints = check(&["time.h"], &facts(4)).unwrap_err();
        assert!(
            complaints.contains("offsetof(struct timespec, tv_nsec)"),
            "{complaints}"
        );
    }
}
