//! `mica cc` and `mica c++`: the system's compiler, with Mica's header and library.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};

/// Flags with which a compiler stops before linking.
const NO_LINK: [&str; 6] = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"];

/// Chooses the ABI where a build cannot pass a flag.
const ABI_VARIABLE: &str = "MICA_MPI_ABI";

/// An ABI that programs can be built for.
struct Abi {
    name: &'static str,
    /// The folder of its header, in the prefix.
    include: &'static str,
    /// Its library, as the linker names it.
    library: &'static str,
}

/// The first is the default, as mpi4py's wheel and most prebuilt libraries load it too.
static ABIS: [Abi; 3] = [
    Abi {
        name: "mpich",
        include: "include",
        library: "mpi",
    },
    Abi {
        name: "openmpi",
        include: "include/mica/openmpi",
        library: "openmpi",
    },
    Abi {
        name: "standard",
        include: "include/mica/standard",
        library: "mpi_abi",
    },
];

impl Abi {
    /// Takes `--mpi-abi=NAME` out of `arguments`. With no name, as MPICH has it, it is the standard's.
    fn choose(arguments: &mut Vec<OsString>) -> Result<&'static Self> {
        let mut name = env::var(ABI_VARIABLE).ok().filter(|name| !name.is_empty());
        arguments.retain(|argument| {
            let word = argument.to_string_lossy();
            let (flag, value) = word.split_once('=').unwrap_or((&word, "standard"));
            let is_choice = ["--mpi-abi", "-mpi-abi", "-mpi_abi"].contains(&flag);
            if is_choice {
                name = Some(value.to_owned());
            }
            !is_choice
        });
        let name = name.as_deref().map_or(ABIS[0].name, str::trim);
        let found = ABIS.iter().find(|abi| abi.name.eq_ignore_ascii_case(name));
        found.with_context(|| {
            format!(
                "`{name}` is no ABI; --mpi-abi and {ABI_VARIABLE} take mpich, openmpi or standard"
            )
        })
    }
}

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    /// The compiler's own arguments. With --showme, prints the command and does not run it;
    /// --showme:compile and --showme:link print only what Mica adds. --mpi-abi=standard or
    /// --mpi-abi=openmpi builds for that ABI, in place of MPICH's
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

/// A compiler, and the variables that replace it. `CC` is not one: builds set it to this wrapper.
pub struct Language {
    compiler: &'static str,
    variables: [&'static str; 3],
}

pub const C: Language = Language {
    compiler: "cc",
    variables: ["MICA_CC", "OMPI_CC", "MPICH_CC"],
};

pub const CXX: Language = Language {
    compiler: "c++",
    variables: ["MICA_CXX", "OMPI_CXX", "MPICH_CXX"],
};

impl Language {
    /// The compiler's command, which may have several words, as in `ccache gcc`.
    fn command(&self) -> Vec<OsString> {
        let mut values = self.variables.iter().filter_map(|name| env::var(name).ok());
        let chosen = values.find(|value| !value.trim().is_empty());
        let words = chosen
            .as_deref()
            .unwrap_or(self.compiler)
            .split_whitespace();
        words.map(OsString::from).collect()
    }
}

pub fn main(language: &Language, args: Args) -> Result<ExitCode> {
    let prefix = crate::prefix::locate()?;
    let mut arguments = args.arguments;
    let abi = Abi::choose(&mut arguments)?;
    let (include, lib) = (prefix.join(abi.include), prefix.join("lib"));
    let (queries, arguments): (Vec<_>, Vec<_>) = arguments
        .into_iter()
        .partition(|argument| query(argument).is_some());
    let query = queries.first().and_then(|argument| query(argument));

    let compile = vec![joined("-I", &include)];
    let link = link_flags(&lib, abi.library);
    let links = !arguments.iter().any(|a| NO_LINK.iter().any(|flag| a == flag))
        // With no input, as in `cc -v`, a library on the command line would start a link.
        && (query.is_some() || arguments.iter().any(|argument| is_operand(argument)));
    let mut command = [language.command(), arguments, compile.clone()].concat();
    if links {
        command.extend(link.clone());
    }

    let answer = match query {
        None => return execute(language, &command),
        Some("") => command,
        Some("command") => language.command(),
        Some("compile") => compile,
        Some("link") => link,
        Some("incdirs") => vec![include.into()],
        Some("libdirs") => vec![lib.into()],
        Some("libs") => vec![abi.library.into()],
        Some("version") => vec!["Mica".into(), env!("CARGO_PKG_VERSION").into()],
        Some(other) => bail!(
            "--showme:{other} is unknown; there are command, compile, link, incdirs, libdirs, libs and version"
        ),
    };
    let words: Vec<_> = answer.iter().map(|word| quoted(word)).collect();
    println!("{}", words.join(" "));
    Ok(ExitCode::SUCCESS)
}

/// What `argument` asks, if it is one of the questions that build systems put to the wrappers of
/// Open MPI and MPICH. The empty question asks for the whole command.
fn query(argument: &OsStr) -> Option<&str> {
    match argument
        .to_str()?
        .strip_prefix('-')?
        .trim_start_matches('-')
    {
        "show" | "showme" | "compile-info" | "compile_info" | "link-info" | "link_info" => Some(""),
        flag => flag.strip_prefix("showme:"),
    }
}

fn is_operand(argument: &OsStr) -> bool {
    argument == "-" || !argument.as_encoded_bytes().starts_with(b"-")
}

/// The search path is a RUNPATH, so `LD_LIBRARY_PATH` can point a program at an install that moved.
/// `-Xlinker` keeps a path whole where `-Wl,` would split it at commas.
fn link_flags(lib: &Path, library: &str) -> Vec<OsString> {
    let mut flags = vec![joined("-L", lib)];
    for word in ["--enable-new-dtags".as_ref(), "-rpath".as_ref(), lib] {
        flags.extend(["-Xlinker".into(), word.into()]);
    }
    flags.push(format!("-l{library}").into());
    flags
}

fn joined(flag: &str, path: &Path) -> OsString {
    [flag.as_ref(), path.as_os_str()].into_iter().collect()
}

/// Quotes for a shell, in the one form that CMake also reads: `-I"/a folder"`.
fn quoted(word: &OsStr) -> String {
    let word = word.to_string_lossy();
    let plain = |c: char| c.is_alphanumeric() || "+,-./:=@_".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        return word.into_owned();
    }
    let is_search_path = word.starts_with("-I") || word.starts_with("-L");
    let (flag, rest) = word.split_at(if is_search_path { 2 } else { 0 });
    let escaped = ["\\", "\"", "$", "`"]
        .iter()
        .fold(rest.to_owned(), |text, special| {
            text.replace(special, &format!("\\{special}"))
        });
    format!("{flag}\"{escaped}\"")
}

fn execute(language: &Language, command: &[OsString]) -> Result<ExitCode> {
    let error = Command::new(&command[0]).args(&command[1..]).exec();
    Err(error).with_context(|| {
        format!(
            "cannot run the compiler `{}`; install it, or name another in {}",
            command[0].display(),
            language.variables[0]
        )
    })
}
