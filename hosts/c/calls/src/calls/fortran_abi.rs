//! What the library knows of Fortran's types (MPI 5.0, section 20.4).

use mica::ErrorClass;

use crate::Abi;
use crate::arguments::{Address, Handle, HandlePtr, Int, IntPtr};
use crate::failure::{Failure, Result};
use crate::objects::Info;

const SIZES: [(&str, &str); 4] = [
    ("logical", "4"),
    ("integer", "4"),
    ("real", "4"),
    ("double_precision", "8"),
];

const OPTIONAL_TYPES: &str = "logical1 logical2 logical4 logical8 logical16 integer1 integer2 \
    integer4 integer8 integer16 real2 real4 real8 real16 complex4 complex8 complex16 complex32 \
    double_complex";

pub fn abi_get_fortran_info(info: HandlePtr<Info>) -> Result {
    // In the other ABIs, which types have handles depends on the header that the program saw.
    if Abi::current() != Abi::Standard {
        return info.set_null();
    }
    let mut facts = mica::Info::new();
    for (name, size) in SIZES {
        facts.set(&format!("mpi_{name}_size"), size)?;
    }
    for name in OPTIONAL_TYPES.split_whitespace() {
        facts.set(&format!("mpi_{name}_supported"), "true")?;
    }
    info.create(Info::new(facts))
}

pub fn abi_get_fortran_booleans(size: Int, yes: Address, no: Address, is_set: IntPtr) -> Result {
    if ![1, 2, 4, 8, 16].contains(&size.value) {
        return Err(size.invalid(ErrorClass::Arg, "must be 1, 2, 4, 8 or 16"));
    }
    for byte in 0..size.length()? {
        yes.write(byte, u8::from(byte == 0))?;
        no.write(byte, 0_u8)?;
    }
    is_set.set(true)
}

fn already_known() -> Result {
    let problem = "Mica has its own Fortran bindings, so Fortran's types are already set";
    Err(Failure::new(ErrorClass::Abi, problem))
}

pub fn abi_set_fortran_booleans(_size: Int, _yes: Address, _no: Address) -> Result {
    already_known()
}

pub fn abi_set_fortran_info(_info: Handle<Info>) -> Result {
    already_known()
}
