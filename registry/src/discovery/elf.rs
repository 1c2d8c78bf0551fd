//! Reading a plugin's manifest out of its file, without running or mapping any of it.

use std::fs::File;
use std::path::Path;

use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, ReadCache, ReadRef};

const SECTION: &str = ".mica_manifest";
const MAX_MANIFEST_BYTES: u64 = 1 << 20;

#[cfg(target_arch = "x86_64")]
const MACHINE: elf::Machine = elf::EM_X86_64;
#[cfg(target_arch = "aarch64")]
const MACHINE: elf::Machine = elf::EM_AARCH64;

/// The manifest's text, or why `dlopen` must not see this file.
pub(crate) fn manifest_text(path: &Path) -> Result<String, String> {
    // Opening a named pipe would block.
    let metadata = path.metadata().map_err(|error| error.to_string())?;
    if !metadata.is_file() {
        return Err("it is not a regular file".into());
    }
    let file = &ReadCache::new(File::open(path).map_err(|error| error.to_string())?);
    let header = header_of(file)?;
    check_extents(header, file, metadata.len())?;

    let sections = header.sections(LE, file).map_err(damaged)?;
    let (_, section) = sections
        .section_by_name(LE, SECTION.as_bytes())
        .ok_or(format!(
            "it is a shared library but not a Mica plugin (it has no {SECTION} section)"
        ))?;
    if section.sh_size(LE) > MAX_MANIFEST_BYTES {
        return Err("its manifest is larger than the limit of 1 MiB".into());
    }
    let text = str::from_utf8(section.data(LE, file).map_err(damaged)?).map_err(damaged)?;
    Ok(text.trim_end_matches('\0').to_owned())
}

fn header_of(file: &ReadCache<File>) -> Result<&FileHeader64<LE>, String> {
    if file.read_bytes_at(0, 4) != Ok(&elf::ELFMAG[..]) {
        return Err("it is not a shared library (it has no ELF header)".into());
    }
    let header: &FileHeader64<LE> = file
        .read_at(0)
        .map_err(|()| "it is truncated within its ELF header; copy or build it again")?;
    if !header.is_supported() || !header.is_little_endian() || header.e_machine(LE) != MACHINE {
        let here = std::env::consts::ARCH;
        return Err(format!(
            "it was built for another kind of machine; rebuild it for {here}"
        ));
    }
    if header.e_type(LE) != elf::ET_DYN {
        return Err("it is an ELF file but not a shared library".into());
    }
    Ok(header)
}

/// `dlopen` maps what the headers describe, and touching a page past the file's end is SIGBUS.
fn check_extents(
    header: &FileHeader64<LE>,
    file: &ReadCache<File>,
    length: u64,
) -> Result<(), String> {
    let check = |offset: u64, size: u64| match offset.saturating_add(size) {
        end if end > length => Err(format!(
            "it is truncated ({length} bytes of at least {end}); copy or build it again"
        )),
        _ => Ok(()),
    };
    let section_table = u64::from(header.e_shnum(LE)) * u64::from(header.e_shentsize(LE));
    check(header.e_shoff(LE), section_table)?;
    let segments = header.program_headers(LE, file).map_err(damaged)?;
    segments
        .iter()
        .try_for_each(|segment| check(segment.p_offset(LE), segment.p_filesz(LE)))
}

fn damaged(cause: impl std::fmt::Display) -> String {
    format!("it is damaged ({cause}); copy or build it again")
}
