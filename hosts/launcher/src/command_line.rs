//! Turns the command lines that `mpirun` takes into ones that `clap` takes.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use clap::{Arg, Command, CommandFactory};

use crate::flags::{Args, ProgramFlags};
use crate::unknown_flags;

/// The word between two programs of one job.
pub(crate) const SEPARATOR: &str = ":";

/// Starts the one word that [`pack`] makes.
const PACKED: &str = "--packed=";

/// Older flags, and the one that does the same. `{}` stands for the word that follows.
const REPLACED: [(&str, &str); 7] = [
    ("bind-to-core", "--bind-to=core"),
    ("bind-to-socket", "--bind-to=package"),
    ("npersocket", "--map-by=ppr:{}:package"),
    ("pernode", "--npernode=1"),
    ("bynode", "--map-by=node"),
    ("byslot", "--map-by=slot"),
    ("display-allocation", "--report-bindings"),
];

/// Makes a command line into one word, in which another launcher finds no `:` or `--mca` to act on.
pub(crate) fn pack(words: &[OsString]) -> String {
    let joined = words.join(OsStr::new("\0"));
    format!("{PACKED}{}", BASE64.encode(joined.as_bytes()))
}

fn unpack(words: &[OsString]) -> Option<Vec<OsString>> {
    let [word] = words else { return None };
    let joined = BASE64.decode(word.to_str()?.strip_prefix(PACKED)?).ok()?;
    let words = joined.split(|&byte| byte == 0);
    Some(words.map(|word| OsStr::from_bytes(word).into()).collect())
}

/// Rewrites the words after `mica run`.
///
/// Long flags get their second dash (`-np`, `-bind-to`), and flags of the whole job move to the
/// front from whichever program they stand before. A program's own arguments are left alone.
pub fn normalize(words: &[OsString]) -> Vec<OsString> {
    let all_flags = Args::flags();
    let program_flags = ProgramFlags::command();
    let is_program_flag = |flag: &Arg| {
        let mut known = program_flags.get_arguments();
        known.any(|it| it.get_id() == flag.get_id())
    };

    let (mut job, mut programs) = (Vec::new(), Vec::new());
    let unpacked = unpack(words);
    // The rank wrappers read the same words again.
    let mut may_warn = unpacked.is_none();
    let mut words = unpacked.unwrap_or(words.to_vec()).into_iter();
    while let Some(word) = words.next() {
        if let Some(name) = unknown_flags::flag_in(&word) {
            // Alone, for clap to refuse: it would read `-cpu-set` as `-c pu-set`.
            return vec![format!("--{name}").into()];
        }
        if let Some(&(_, newer)) = REPLACED.iter().find(|(older, _)| is_flag(&word, older)) {
            let value = newer.contains("{}").then(|| words.next()).flatten();
            job.push(
                newer
                    .replace("{}", &value.unwrap_or_default().to_string_lossy())
                    .into(),
            );
            continue;
        }
        if is_flag(&word, "display") {
            // Whatever it names is only printed.
            words.next();
            job.push("--report-bindings".into());
            continue;
        }
        if let Some((flag, spelled, values)) = recognize(&all_flags, &word) {
            if flag.get_id() == "host"
                && programs.iter().any(|word| word == SEPARATOR)
                && std::mem::take(&mut may_warn)
            {
                eprintln!(
                    "mica: warning: `--host` holds for the whole job, so the programs' ranks fill \
                     the slots of all lists in order"
                );
            }
            let list = match is_program_flag(flag) {
                true => &mut programs,
                false => &mut job,
            };
            list.push(spelled);
            list.extend(words.by_ref().take(values));
            continue;
        }
        // The program, or a flag for clap to refuse.
        programs.push(word);
        for word in words.by_ref() {
            programs.push(word);
            if programs.last().is_some_and(|word| word == SEPARATOR) {
                break;
            }
        }
    }
    job.extend(programs);
    job
}

fn is_flag(word: &OsStr, name: &str) -> bool {
    let flag = word.to_str().and_then(|it| it.strip_prefix('-'));
    flag.is_some_and(|it| it.trim_start_matches('-') == name)
}

/// The flag that `word` names, its spelling for clap, and how many more words belong to it.
fn recognize<'a>(flags: &'a Command, word: &OsStr) -> Option<(&'a Arg, OsString, usize)> {
    // Not aliases: clap would suggest `--n` for every unknown flag that has an `n`, and `--mca` is
    // a flag of other programs too.
    let word = match word.to_str() {
        Some("--n") => OsStr::new("-n"),
        Some("--gmca" | "-gmca" | "--omca" | "-omca") => OsStr::new("--mca"),
        _ => word,
    };
    let text = word.to_string_lossy();
    let name = text.strip_prefix("--").or(text.strip_prefix('-'))?;
    let values = |flag: &Arg, has_one_attached: bool| {
        let count = flag.get_num_args().map_or(0, |range| range.min_values());
        count.saturating_sub(has_one_attached.into())
    };

    let long = name.split('=').next()?;
    let has_long = |flag: &&Arg| {
        flag.get_long() == Some(long) || flag.get_all_aliases().is_some_and(|it| it.contains(&long))
    };
    if let Some(flag) = flags.get_arguments().find(has_long) {
        let mut spelled = OsString::from(if text.starts_with("--") { "" } else { "-" });
        spelled.push(word);
        return Some((flag, spelled, values(flag, long != name)));
    }

    let mut letters = text.chars().skip(1);
    let short = letters.next()?;
    let has_short = |flag: &&Arg| {
        let aliases = flag.get_all_short_aliases().unwrap_or_default();
        flag.get_short() == Some(short) || aliases.contains(&short)
    };
    let flag = flags.get_arguments().find(has_short)?;
    Some((flag, word.into(), values(flag, letters.next().is_some())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn normalized(line: &str) -> String {
        let words: Vec<_> = line.split(' ').map(OsString::from).collect();
        let words = normalize(&words).join(OsStr::new(" "));
        words.into_string().unwrap()
    }

    #[test]
    fn long_flags_get_their_second_dash() {
        assert_eq!(
            normalized("-mca btl tcp -bind-to=core -np 2 -n4 -x A=1 ./a -np 3"),
            "--mca btl tcp --bind-to=core --np 2 -n4 -x A=1 ./a -np 3"
        );
    }

    #[test]
    fn older_flags_become_newer_ones() {
        assert_eq!(
            normalized("-npersocket 2 --bind-to-core --display map,bind ./a -pernode"),
            "--map-by=ppr:2:package --bind-to=core --report-bindings ./a -pernode"
        );
    }

    #[test]
    fn flags_of_the_job_move_to_the_front() {
        assert_eq!(
            normalized("-np 1 ./a --tag-output : -mca btl sm -wdir /x ./b"),
            "--mca btl sm --np 1 ./a --tag-output : --wdir /x ./b"
        );
    }
}
