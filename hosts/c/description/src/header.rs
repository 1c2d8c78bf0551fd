//! Generates `mpi.h`.

use crate::kind::HANDLES;
use crate::{Constant, callbacks, constants, functions};

/// The text of `mpi.h`, for the standard ABI.
pub fn header() -> String {
    let handle = |name| format!("typedef struct MPI_ABI_{name} *MPI_{name};");
    let mut lines = Vec::from(HANDLES.map(handle));
    lines.push("\n/* Callbacks */".to_owned());
    for callback in callbacks() {
        lines.push(format!("typedef {};", callback.declare(&callback.name)));
    }
    for section in constants().chunk_by(|a, b| a.section == b.section) {
        lines.push(format!("\n/* {} */", section[0].section));
        lines.extend(section.iter().map(define));
    }
    for section in functions().chunk_by(|a, b| a.section == b.section) {
        let note = match section[0].implementation {
            Some(_) => "",
            None => ": these fail with MPI_ERR_UNSUPPORTED_OPERATION",
        };
        lines.push(format!("\n/* {}{note} */", section[0].section));
        for function in section {
            lines.push(function.declare(&function.name) + ";");
            lines.push(function.declare(&format!("P{}", function.name)) + ";");
        }
    }
    include_str!("header.h.in").replace("@DECLARATIONS@", &lines.join("\n"))
}

fn define(constant: &Constant) -> String {
    let Constant {
        name,
        standard,
        kind,
        ..
    } = constant;
    // Integers stay free of casts, so that `#if` can test them.
    match kind.declare("").as_str() {
        "int" if *standard >= 0 => format!("#define {name} {standard}"),
        "int" => format!("#define {name} ({standard})"),
        c_type if kind.is_handle() => format!("#define {name} (({c_type}){standard:#x})"),
        c_type => format!("#define {name} (({c_type}){standard})"),
    }
}
