//! Parameter files, in TOML and in Open MPI's two syntaxes.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::{Error, Result};

/// Far more than any real file; it stops a mistaken `--tune` of a data file at once.
const MAX_BYTES: u64 = 1 << 20;

/// What a parameter file says.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct ParameterFile {
    /// In the order of their lines.
    pub entries: Vec<Entry>,
    /// The `-x VAR=value` lines of an Open MPI tune file.
    pub exports: Vec<(String, String)>,
}

/// One value, as the text that a user would give to `--mca`.
#[derive(Debug, PartialEq)]
pub(crate) struct Entry {
    pub key: String,
    pub text: String,
    pub line: usize,
}

/// A line's number, and what is wrong with it.
type Fault = (usize, String);

impl ParameterFile {
    pub fn read(path: &Path) -> Result<Self> {
        let unreadable = |cause: String| Error::UnreadableFile {
            path: path.to_owned(),
            cause,
        };
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| unreadable(error.to_string()))?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(unreadable("it is larger than the limit of 1 MiB".into()));
        }
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        // Otherwise a comment would swallow every line that a lone carriage return ends.
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let named_toml = path
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
        Self::parse(&text, named_toml).map_err(|(line, cause)| Error::Syntax {
            path: path.to_owned(),
            line,
            cause,
        })
    }

    /// Open MPI's files have no fixed extension, so any file that is not TOML may be one.
    fn parse(text: &str, named_toml: bool) -> Result<Self, Fault> {
        let mut file = Self::default();
        let lines = LineIndex::new(text);
        match DeTable::parse(text) {
            Ok(table) => file.add_table("", table.get_ref(), &lines)?,
            Err(error) if named_toml => {
                let line = lines.number_at(error.span().map_or(0, |span| span.start));
                let cause = format!(
                    "not valid TOML ({}); each key comes once, and text goes in quotes, \
                     as in btl = \"tcp\"",
                    error.message()
                );
                return Err((line, cause));
            }
            Err(_) => {
                for (line, content) in (1..).zip(text.lines()) {
                    file.add_open_mpi_line(content.trim(), line)
                        .map_err(|cause| (line, cause))?;
                }
            }
        }
        file.entries.sort_by_key(|entry| entry.line);
        Ok(file)
    }

    /// The names of tables and the keys in them join with `_`.
    fn add_table(&mut self, prefix: &str, table: &DeTable, lines: &LineIndex) -> Result<(), Fault> {
        for (name, value) in table {
            let key = format!("{prefix}{}", name.get_ref());
            let line = lines.number_at(name.span().start);
            let items = match value.get_ref() {
                DeValue::Table(inner) => {
                    self.add_table(&format!("{key}_"), inner, lines)?;
                    continue;
                }
                DeValue::Array(items) => items.iter().map(scalar_text).collect(),
                _ => scalar_text(value).map(|text| vec![text]),
            };
            let Some(items) = items else {
                let expected = "text, a number, true, false or a flat list of those";
                return Err((line, format!("{key} must be {expected}")));
            };
            let text = items.join(if key.ends_with("_path") { ":" } else { "," });
            self.entries.push(Entry { key, text, line });
        }
        Ok(())
    }

    fn add_open_mpi_line(&mut self, content: &str, line: usize) -> Result<(), String> {
        if content.is_empty() || content.starts_with('#') {
            return Ok(());
        }
        if content.starts_with('-') {
            return self.add_flags(content, line);
        }
        let is_name = |key: &str| {
            !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        match content.split_once('=') {
            Some((key, text)) if is_name(key.trim()) => {
                let (key, text) = (key.trim().to_owned(), text.trim().to_owned());
                self.entries.push(Entry { key, text, line });
                Ok(())
            }
            _ => Err(format!(
                "expected `key = value`, `--mca key value` or `-x VAR=value`, not {:?}; \
                 a TOML file's name should end in .toml",
                content.chars().take(40).collect::<String>()
            )),
        }
    }

    fn add_flags(&mut self, content: &str, line: usize) -> Result<(), String> {
        let mut words = shlex::split(content)
            .ok_or("a quote is not closed")?
            .into_iter();
        while let Some(flag) = words.next() {
            let mut word = |what| words.next().ok_or(format!("{flag} lacks its {what}"));
            match flag.trim_start_matches('-').to_ascii_lowercase().as_str() {
                "mca" | "gmca" | "omca" => {
                    let (key, text) = (word("key")?, word("value")?);
                    self.entries.push(Entry { key, text, line });
                }
                // These steer Open MPI's launcher.
                "prtemca" | "pmixmca" => drop((word("key")?, word("value")?)),
                // A bare `-x VAR` needs nothing: ranks inherit the environment.
                "x" => {
                    if let Some((name, value)) = word("variable")?.split_once('=') {
                        self.exports.push((name.to_owned(), value.to_owned()));
                    }
                }
                _ => return Err(format!("expected --mca or -x, not {flag:?}")),
            }
        }
        Ok(())
    }
}

fn scalar_text(value: &Spanned<DeValue>) -> Option<String> {
    match value.get_ref() {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .ok()
            .map(|number| number.to_string()),
        DeValue::Float(number) => Some(number.as_str().to_owned()),
        DeValue::Boolean(truth) => Some(truth.to_string()),
        DeValue::Datetime(_) | DeValue::Array(_) | DeValue::Table(_) => None,
    }
}

/// The offsets at which a text's lines end.
struct LineIndex(Vec<usize>);

impl LineIndex {
    fn new(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(offset, _)| offset).collect())
    }

    fn number_at(&self, offset: usize) -> usize {
        self.0.partition_point(|&end| end < offset) + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(text: &str, named_toml: bool) -> Vec<String> {
        let file = ParameterFile::parse(text, named_toml).unwrap();
        let show = |entry: &Entry| format!("{}: {}={}", entry.line, entry.key, entry.text);
        file.entries.iter().map(show).collect()
    }

    #[test]
    fn toml_takes_flat_keys_lists_and_tables() {
        let text = "btl = [\"tcp\", \"pcie\"]\nmca_base_component_path = ['/a', '/b']\n\
                    [btl_tcp]\nlinks = 0x10 # many\n[mtl.soft]\nfast = true\n";
        let expected = [
            "1: btl=tcp,pcie",
            "2: mca_base_component_path=/a:/b",
            "4: btl_tcp_links=16",
            "6: mtl_soft_fast=true",
        ];
        assert_eq!(entries(text, true), expected);
        assert_eq!(entries(text, false), expected);
    }

    #[test]
    fn open_mpi_files_take_assignments_and_flags() {
        let text = "# site\r\nbtl = ^tcp\r\n\r\n--mca a 'b c' -x V=1 -mca d e\r\n-x HOME\r\nf=\r\n";
        let expected = ["2: btl=^tcp", "4: a=b c", "4: d=e", "6: f="];
        assert_eq!(entries(text, false), expected);
        let exports = ParameterFile::parse(text, false).unwrap().exports;
        assert_eq!(exports, [("V".to_owned(), "1".to_owned())]);
    }

    #[test]
    fn a_fault_names_its_line() {
        for (text, named_toml, cause) in [
            ("a = 1\nbtl = tcp\n", true, "text goes in quotes"),
            ("a = 1\nb = [[1]]\n", true, "flat list"),
            ("a = x\nbtl tcp\n", false, "expected `key = value`"),
            ("a = x\n--mca btl\n", false, "--mca lacks its value"),
            ("a = x\n--np 4\n", false, "expected --mca or -x"),
        ] {
            let fault = ParameterFile::parse(text, named_toml).unwrap_err();
            assert_eq!(fault.0, 2, "{text}");
            assert!(fault.1.contains(cause), "{}", fault.1);
        }
    }

    #[test]
    fn a_byte_order_mark_and_other_line_ends_change_nothing() {
        let text = "\u{feff}# site\rbtl = tcp\r\n";
        let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes().to_vec(), utf16] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, bytes).unwrap();
            let entries = ParameterFile::read(file.path()).unwrap().entries;
            assert_eq!((&*entries[0].key, &*entries[0].text), ("btl", "tcp"));
        }
    }

    #[test]
    fn an_endless_file_is_refused() {
        let error = ParameterFile::read(Path::new("/dev/zero")).unwrap_err();
        assert!(error.to_string().contains("limit of 1 MiB"), "{error}");
    }
}
