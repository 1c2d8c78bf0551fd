//! `mica cc`, `mica c++` and `mica fort`: the system's compiler, with Mica's header and library.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};

use crate::fort;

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
    /// Its Fortran library, if it has one.
    fortran: Option<&'static str>,
}

/// The ABIs that a program can be built for. The first is the default, as mpi4py's wheel and most
/// prebuilt libraries load it too.
static ABIS: [Abi; 3] = [
    Abi {
        name: "mpich",
        include: "include",
        library: "mpi",
        fortran: Some("mpifort"),
    },
    Abi {
        name: "openmpi",
        include: "include/mica/openmpi",
        library: "openmpi",
        fortran: Some("mpi_mpifh"),
    },
    Abi {
        name: "standard",
        include: "include/mica/standard",
        library: "mpi_abi",
        fortran: None,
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
#[derive(PartialEq)]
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

pub const FORTRAN: Language = Language {
    compiler: "gfortran",
    variables: ["MICA_FC", "OMPI_FC", "MPICH_FC"],
};

impl Language {
    fn cannot_run(&self) -> String {
        format!(
            "cannot run the compiler `{}`; install it, or name another in {}",
            self.command()[0].display(),
            self.variables[0]
        )
    }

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

    // With no input, as in `cc -v`, a library on the command line would start a link.
    let has_input = query.is_some() || arguments.iter().any(|argument| is_operand(argument));

    let (mut includes, mut folders) = (vec![include], vec![lib]);
    let (mut compile, mut libraries) = (Vec::new(), vec![abi.library]);
    if *language == FORTRAN && has_input && !matches!(query, Some("command" | "version")) {
        let library = abi.fortran.context(
            "Mica has no Fortran bindings for the standard ABI; build for mpich or openmpi",
        )?;
        let compiler = fort::Compiler::identify(language.command());
        let compiler = compiler.with_context(|| language.cannot_run())?;
        let modules = compiler.modules(&prefix, &includes[0])?;
        compile.extend(compiler.flags().map(OsString::from));
        includes.push(modules.clone());
        folders.push(modules);
        libraries.splice(..0, [fort::ARCHIVE, library]);
    }
    compile.extend(includes.iter().map(|folder| joined("-I", folder)));
    let link = link_flags(&folders, &libraries);
    let links = has_input
        && !arguments
            .iter()
            .any(|a| NO_LINK.iter().any(|flag| a == flag));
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
        Some("incdirs") => includes.into_iter().map(Into::into).collect(),
        Some("libdirs") => folders.into_iter().map(Into::into).collect(),
        Some("libs") => libraries.into_iter().map(Into::into).collect(),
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

/// The flags that link `libraries`. The search path is a RUNPATH, so `LD_LIBRARY_PATH` can point a
/// program at an install that moved. `-Xlinker` keeps a path whole where `-Wl,` would split it at
/// commas, but flang lacks it.
fn link_flags(folders: &[PathBuf], libraries: &[&str]) -> Vec<OsString> {
    let mut flags: Vec<_> = folders.iter().map(|folder| joined("-L", folder)).collect();
    let lib = folders[0].as_path();
    if lib.as_os_str().as_encoded_bytes().contains(&b',') {
        for word in ["--enable-new-dtags".as_ref(), "-rpath".as_ref(), lib] {
            flags.extend(["-Xlinker".into(), word.into()]);
        }
    } else {
        flags.extend(["-Wl,--enable-new-dtags".into(), joined("-Wl,-rpath,", lib)]);
    }
    flags.extend(libraries.iter().map(|name| format!("-l{name}").into()));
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
    let mut flags = ["-I", "-L", "-Wl,"].into_iter();
    let flag = flags.find(|flag| word.starts_with(flag));
    let (flag, rest) = word.split_at(flag.map_or(0, str::len));
    let escaped = ["\\", "\"", "$", "`"]
        .iter()
        .fold(rest.to_owned(), |text, special| {
            text.replace(special, &format!("\\{special}"))
        });
    format!("{flag}\"{escaped}\"")
}

fn execute(language: &Language, command: &[OsString]) -> Result<ExitCode> {
    let error = Command::new(&command[0]).args(&command[1..]).exec();
    Err(error).with_context(|| language.cannot_run())
}
