//! One line of a file in Open MPI's syntax: `key = value`, or flags of `mpirun`.

use toml::de::DeValue;

use super::file::{ParameterFile, text_of};
use super::open_mpi;

impl ParameterFile {
    pub(super) fn add_open_mpi_line(&mut self, content: &str, line: usize) -> Result<(), String> {
        if content.is_empty() || content.starts_with('#') {
            return Ok(());
        }
        if content.starts_with('-') {
            return self.add_flags(content, line);
        }
        let exported = content.strip_prefix("export ");
        let assignment = exported.unwrap_or(content).split_once('=');
        let Some((key, rest)) = assignment.filter(|(key, _)| is_name(key.trim())) else {
            return Err(format!(
                "expected `key = value`, `--mca key value` or `-x VAR=value`, not {:?}; \
                 a TOML file's name should end in .toml",
                content.chars().take(40).collect::<String>()
            ));
        };
        let (key, text) = (key.trim(), value(key.trim(), rest)?);
        match exported {
            Some(_) if text.contains(['$', '`']) => Err(format!(
                "no shell reads this file, so write out the value of {key}"
            )),
            Some(_) => self.add_export(format!("{key}={text}"), line),
            None => self.add(key, text, line),
        }
    }

    fn add_flags(&mut self, content: &str, line: usize) -> Result<(), String> {
        let mut words = shlex::split(content)
            .ok_or("a quote is not closed")?
            .into_iter();
        while let Some(flag) = words.next() {
            let mut word = |what| words.next().ok_or(format!("{flag} lacks its {what}"));
            match flag_name(&flag).as_deref() {
                Some(name @ ("mca" | "gmca" | "omca" | "prtemca" | "pmixmca")) => {
                    let key = word("key")?;
                    if !is_name(&key) {
                        return Err(format!("expected `{flag} key value`; {key:?} is no key"));
                    }
                    let text = word("value")?;
                    if !["prtemca", "pmixmca"].contains(&name) || open_mpi::is_launchers(&key) {
                        self.add(&key, text, line)?;
                    }
                }
                Some("x") => self.add_export(word("variable")?, line)?,
                _ => return Err(format!("expected --mca or -x, not {flag:?}")),
            }
        }
        Ok(())
    }

    /// A variable that names a parameter sets it in the reader of the file too.
    fn add_export(&mut self, export: String, line: usize) -> Result<(), String> {
        if let Some((name, text)) = export.split_once('=')
            && open_mpi::key_of_variable(name).is_some()
        {
            self.add(name, text.to_owned(), line)?;
        }
        self.exports.push(export);
        Ok(())
    }
}

/// What follows the `=`, without its quotes and its comment.
fn value(key: &str, rest: &str) -> Result<String, String> {
    // These take command lines and variables, which have quotes and signs of their own.
    let is_free_text = ["_args", "_agent", "_env_list"]
        .iter()
        .any(|end| key.ends_with(end));
    if rest.trim_start().starts_with(['"', '\'', '[']) {
        // As an array, `"a", "b"` reads too. The line break ends a comment.
        let items = format!("[{}\n]", rest.trim());
        let items = DeValue::parse(&items).ok();
        let text = items.and_then(|items| match items.get_ref().as_array()?.as_ref() {
            [only] => text_of(key, only.get_ref()),
            _ => text_of(key, items.get_ref()),
        });
        if text.is_some() || !is_free_text {
            return text.ok_or(format!(
                "the quotes or brackets in the value of {key} do not pair up, or more than a \
                 comment follows them; write a list as a,b"
            ));
        }
    }
    let starts_comment = |&(at, _): &(usize, _)| rest[..at].ends_with(char::is_whitespace);
    let end = rest.match_indices('#').find(starts_comment);
    let text = rest[..end.map_or(rest.len(), |(at, _)| at)].trim();
    if text.starts_with(['“', '„', '‘']) {
        return Err(format!("the value of {key} needs straight quotes, or none"));
    }
    if !is_free_text && has_further_setting(text) {
        return Err(format!(
            "another setting follows the value of {key}; give each its own line, or put the \
             value in quotes"
        ));
    }
    Ok(text.to_owned())
}

fn has_further_setting(value: &str) -> bool {
    let is_flag = |word| flag_name(word).is_some_and(|name| name == "x" || name.ends_with("mca"));
    let mut before_signs = value.split('=').rev().skip(1);
    value.split_whitespace().any(is_flag)
        || before_signs.any(|part| part.trim().contains([' ', '\t', ';']))
}

fn flag_name(word: &str) -> Option<String> {
    let name = word.strip_prefix('-')?.trim_start_matches('-');
    Some(name.to_ascii_lowercase())
}

fn is_name(key: &str) -> bool {
    !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
