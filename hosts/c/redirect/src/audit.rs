//! The audit module itself; see rtld-audit(7).
//!
//! It is loaded into every process of a job, in a namespace of its own. It therefore uses no
//! library at all: a second C library would cost each process half a millisecond and a megabyte.
#![cfg_attr(module, no_std, no_builtins)]

use core::ptr;

/// The flag with which `la_objsearch` asks about a name as the program gave it.
const ORIGINAL_NAME: u32 = 1;
/// The flag with which `la_activity` tells that a set of libraries is loaded.
const CONSISTENT: u32 = 0;
const OWN_SUFFIX: &[u8] = b"/libmica_redirect.so";
const PATH_MAX: usize = 4096;

/// How `mica` starts the tunables. A `1` for the first digit adds a mebibyte to the reserve.
const TLS_SETTING: &[u8] = b"GLIBC_TUNABLES=glibc.rtld.optional_static_tls=0x";

const MPICH: &[u8] = b"/libmpi.so.12\0";
const OPEN_MPI: &[u8] = b"/libmpi.so.40\0";
const MPICH_FORTRAN: &[u8] = b"/libmpifort.so.12\0";
const OPEN_MPI_FORTRAN: &[u8] = b"/libmpi_mpifh.so.40\0";
const STANDARD: &[u8] = b"/libmpi_abi.so.1\0";

/// A library's stem, what follows its `.so`, and the file of Mica's that replaces it. A longer
/// version counts too, but the empty one stands only for itself.
const REPLACED: &[(&[u8], &[u8], &[u8])] = &[
    (b"libmpi", b".12", MPICH),
    (b"libmpich", b".12", MPICH),
    (b"libmpich", b"", MPICH),
    (b"libmpi", b".40", OPEN_MPI),
    (b"libmpi_abi", b".1", STANDARD),
    (b"libmpi_abi", b"", STANDARD),
    (b"libmpifort", b".12", MPICH_FORTRAN),
    (b"libmpichfort", b".12", MPICH_FORTRAN),
    (b"libmpi_mpifh", b".40", OPEN_MPI_FORTRAN),
    (b"libmpi_usempi_ignore_tkr", b".40", OPEN_MPI_FORTRAN),
    (b"libmpi_usempif08", b".40", OPEN_MPI_FORTRAN),
];

const TOO_OLD: &[u8] = b"mica: this program was built for Open MPI 2, whose ABI Mica does not \
    provide.\nmica: Rebuild it with `mica cc` or `mica c++`.\n";

/// Whether the process has asked for Open MPI's library.
static mut HAS_OPEN_MPI: bool = false;

/// The folder of Mica's libraries, followed by the name of the last one asked for. The loader
/// holds its lock while it calls this module and uses the answer.
static mut PATH: [u8; PATH_MAX] = [0; PATH_MAX];
static mut FOLDER_LENGTH: usize = 0;

/// A list of C strings that ends in null.
type Strings = *const *const u8;

/// What it takes to start the program again with more static thread-local storage.
#[derive(Clone, Copy)]
struct Restart {
    arguments: Strings,
    variables: Strings,
    digit: *mut u8,
}

/// What a restart needs. Set only until the program's first libraries are loaded, so before any of
/// its code has run.
static mut RESTART: Option<Restart> = None;

#[derive(Debug, PartialEq)]
enum Verdict {
    Keep,
    Replace(&'static [u8]),
    /// `libmpi.so`, which may be either MPI's. Programs that open it go on to ask it which.
    Either,
    TooOld,
    /// A sanitizer's library, with more thread-local storage than the usual reserve holds.
    NeedsRoom,
}

fn judge(path: &[u8]) -> Verdict {
    let name = path.rsplit(|byte| *byte == b'/').next().unwrap_or(path);
    let version_of = |stem| after(past_hash(after(name, stem)?), b".so");
    let is = |stem, version| {
        let rest = version_of(stem).and_then(|found| after(found, version));
        matches!(rest, Some([] | [b'.', ..]))
    };
    let bare = |stem| matches!(version_of(stem), Some([]));
    let replaced = REPLACED.iter().find(|(stem, version, _)| match version {
        [] => bare(stem),
        _ => is(stem, version),
    });
    if let Some((.., library)) = replaced {
        Verdict::Replace(library)
    } else if bare(b"libmpi") {
        Verdict::Either
    } else if is(b"libmpi", b".20") {
        Verdict::TooOld
    } else if is(b"libtsan", b"") || is(b"liblsan", b"") {
        Verdict::NeedsRoom
    } else {
        Verdict::Keep
    }
}

/// Skips the `-1a2b3c4d` that a wheel adds to the name of a library that it brings along.
fn past_hash(text: &[u8]) -> &[u8] {
    match text.split_at_checked(9) {
        Some(([b'-', hash @ ..], rest)) if hash.iter().all(u8::is_ascii_hexdigit) => rest,
        _ => text,
    }
}

/// `strip_prefix`, which would call the C library's `memcmp`.
fn after<'a>(text: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    let (head, rest) = text.split_at_checked(prefix.len())?;
    head.iter().zip(prefix).all(|(a, b)| a == b).then_some(rest)
}

/// This module's folder, if `variable` is the `LD_AUDIT` that names it.
fn own_folder(variable: &[u8]) -> Option<&[u8]> {
    after(variable, b"LD_AUDIT=")?
        .split(|byte| *byte == b':')
        .find_map(|path| {
            let (folder, suffix) =
                path.split_at_checked(path.len().checked_sub(OWN_SUFFIX.len())?)?;
            after(suffix, OWN_SUFFIX).map(|_| folder)
        })
}

/// # Safety
/// `text` is a C string that outlives the result.
unsafe fn bytes<'a>(text: *const u8) -> &'a [u8] {
    let mut length = 0;
    // SAFETY: the loop stops at the terminator. A volatile read keeps it from becoming `strlen`.
    unsafe {
        while text.add(length).read_volatile() != 0 {
            length += 1;
        }
        core::slice::from_raw_parts(text, length)
    }
}

/// Writes `text` into [`PATH`] from `start`, unless it does not fit.
fn write_path(start: usize, text: &[u8]) -> Option<*const u8> {
    let path = (&raw mut PATH).cast::<u8>();
    (start + text.len() <= PATH_MAX).then(|| {
        for (offset, byte) in text.iter().enumerate() {
            // SAFETY: within `PATH`, under the loader's lock. Volatile, so as not to be `memcpy`.
            unsafe { path.add(start + offset).write_volatile(*byte) };
        }
        path.cast_const()
    })
}

const WRITE: usize = if cfg!(target_arch = "x86_64") { 1 } else { 64 };
const EXECVE: usize = if cfg!(target_arch = "x86_64") {
    59
} else {
    221
};

const FACCESSAT: usize = if cfg!(target_arch = "x86_64") {
    269
} else {
    48
};
const AT_FDCWD: isize = -100;

/// # Safety
/// The arguments are right for the call.
unsafe fn system_call(number: usize, [a, b, c]: [usize; 3]) -> isize {
    let result;
    // SAFETY: the kernel's calling convention.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!("syscall", inout("rax") number => result, in("rdi") a, in("rsi") b,
            in("rdx") c, out("rcx") _, out("r11") _);
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("svc 0", in("x8") number, inout("x0") a => result, in("x1") b, in("x2") c);
    }
    result
}

fn print(text: &[u8]) {
    // SAFETY: `write` on standard error only reads `text`.
    unsafe { system_call(WRITE, [2, text.as_ptr() as usize, text.len()]) };
}

/// Whether `path`, a `libmpi.so`, is the link of an install of Open MPI, such as a conda environment.
fn belongs_to_open_mpi(path: &[u8]) -> bool {
    let exists = |version: &[u8]| {
        let mut name = [core::mem::MaybeUninit::<u8>::uninit(); PATH_MAX];
        for (place, byte) in name.iter_mut().zip(path.iter().chain(version)) {
            // SAFETY: a place in `name`. Volatile, so as not to be `memcpy`.
            unsafe { place.as_mut_ptr().write_volatile(*byte) };
        }
        // SAFETY: the name fits, so it has its terminator.
        path.len() + version.len() <= PATH_MAX
            && unsafe { system_call(FACCESSAT, [AT_FDCWD as usize, name.as_ptr() as usize, 0]) }
                == 0
    };
    path.first() == Some(&b'/') && exists(b".40\0") && !exists(b".12\0")
}

/// Starts the program again with a larger reserve, as glibc fixes that before it loads this module.
/// Every thread's stack pays for the reserve, so other programs do without. If this returns, the
/// loader goes on to say what does not fit.
fn restart_with_room() {
    // SAFETY: no thread runs yet, and the strings are the process's own, which are writable.
    unsafe {
        if let Some(restart) = RESTART {
            restart.digit.write(b'1');
            let program = c"/proc/self/exe".as_ptr() as usize;
            let (arguments, variables) = (restart.arguments as usize, restart.variables as usize);
            system_call(EXECVE, [program, arguments, variables]);
        }
    }
}

/// The module's constructor. glibc passes a constructor the arguments of `main`, the environment
/// among them.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(i32, Strings, Strings) = read_environment;

unsafe extern "C" fn read_environment(_: i32, arguments: Strings, variables: Strings) {
    let mut next = variables;
    // SAFETY: the environment is a list of C strings that ends in null, and no thread runs yet.
    unsafe {
        while !(*next).is_null() {
            let variable = bytes(*next);
            if let Some(folder) = own_folder(variable)
                && write_path(0, folder).is_some()
            {
                FOLDER_LENGTH = folder.len();
            }
            if let Some([b'0', ..]) = after(variable, TLS_SETTING) {
                let digit = (*next).add(TLS_SETTING.len()).cast_mut();
                RESTART = Some(Restart {
                    arguments,
                    variables,
                    digit,
                });
            }
            next = next.add(1);
        }
    }
}

/// Accepts the loader's version of the interface: the calls used here are the same in all.
#[unsafe(no_mangle)]
extern "C" fn la_version(version: u32) -> u32 {
    version
}

#[unsafe(no_mangle)]
extern "C" fn la_activity(_: *mut usize, state: u32) {
    if state == CONSISTENT {
        // SAFETY: the loader holds its lock.
        unsafe { RESTART = None };
    }
}

/// Answers which file to load for `name`; null makes the search fail.
#[unsafe(no_mangle)]
unsafe extern "C" fn la_objsearch(name: *const u8, _: *mut usize, stage: u32) -> *const u8 {
    if stage != ORIGINAL_NAME {
        return name;
    }
    // SAFETY: the loader passes a C string, and only the constructor writes the length.
    let (wanted, folder_length) = unsafe { (bytes(name), FOLDER_LENGTH) };
    let library = match judge(wanted) {
        Verdict::Keep => return name,
        Verdict::NeedsRoom => {
            restart_with_room();
            return name;
        }
        Verdict::TooOld => {
            print(TOO_OLD);
            return ptr::null();
        }
        // SAFETY: the loader holds its lock.
        Verdict::Either if unsafe { HAS_OPEN_MPI } || belongs_to_open_mpi(wanted) => OPEN_MPI,
        Verdict::Either => MPICH,
        Verdict::Replace(library) => library,
    };
    // SAFETY: the loader holds its lock.
    unsafe { HAS_OPEN_MPI |= after(library, OPEN_MPI).is_some() };
    write_path(folder_length, library).unwrap_or(ptr::null())
}

/// The panic handler. Nothing above can panic, but a library without `std` must name a handler.
#[cfg(module)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mpi_libraries_are_redirected() {
        let mpich = Verdict::Replace(b"/libmpi.so.12\0");
        for name in [
            "libmpi.so.12",
            "/opt/lib/libmpi.so.12.6.2",
            "libmpich.so.12",
            "libmpich.so",
            "libmpi-1a2b3c4d.so.12.4.0",
        ] {
            assert_eq!(judge(name.as_bytes()), mpich, "{name}");
        }
        assert_eq!(
            judge(b"libmpi_abi.so.1"),
            Verdict::Replace(b"/libmpi_abi.so.1\0")
        );
        assert_eq!(judge(b"/usr/lib/libmpi.so.40"), Verdict::Replace(OPEN_MPI));
        assert_eq!(judge(b"/usr/lib/libmpi.so"), Verdict::Either);
        for name in [
            "",
            "libmpi.so.120",
            "libmpicxx.so.12",
            "mylibmpi.so.12",
            "libmpi.so/x",
            "libmpi-profiler.so",
        ] {
            assert_eq!(judge(name.as_bytes()), Verdict::Keep, "{name}");
        }
    }

    #[test]
    fn the_folder_is_found_among_other_modules() {
        let variable = format!("LD_AUDIT=a.so:/opt/mica/lib/{}:/b.so", crate::FILES[0].0);
        assert_eq!(own_folder(variable.as_bytes()), Some(&b"/opt/mica/lib"[..]));
        assert_eq!(own_folder(b"OTHER=/lib/libmica_redirect.so"), None);
    }
}
