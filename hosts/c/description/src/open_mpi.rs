//! Generates the symbols that Open MPI's header names: predefined objects and callbacks.

use std::collections::BTreeMap;

use crate::kind::HANDLES;
use crate::{Constant, constants_and_extensions};

impl Constant {
    /// Whether this is a predefined callback, which Open MPI exports as `OMPI_C_NAME`.
    pub(crate) fn is_open_mpi_function(&self) -> bool {
        self.section == "Callbacks" && self.open_mpi.is_none()
    }

    /// The value inside the library. For a handle it is the kind above 7 bits of Fortran integer.
    pub(crate) fn inside_open_mpi(&self) -> Option<i64> {
        let kind = HANDLES.iter().position(|name| *name == self.kind.base);
        let first = kind.map_or(0, |kind| (kind as i64 + 1) << 7);
        Some(first + self.open_mpi?)
    }
}

/// The size of Open MPI's objects of this kind. A program has its own copy of each object that it
/// names, and the loader warns if sizes differ.
fn object_size(kind: &str) -> usize {
    match kind {
        "Group" | "Info" | "Message" | "Request" => 256,
        "Errhandler" => 1024,
        "File" => 1536,
        "Op" => 2048,
        _ => 512,
    }
}

/// Each predefined object and callback, and `fn objects()`, which lists handles and addresses.
pub fn rust_open_mpi_symbols() -> String {
    let constants = constants_and_extensions();
    let objects = constants.iter().filter_map(|it| Some((it.object?, it)));
    let objects = BTreeMap::from_iter(objects);
    let (mut code, mut list) = (String::new(), String::new());
    for (object, Constant { name, kind, .. }) in &objects {
        let words = object_size(kind.base) / 8;
        code +=
            &format!("#[unsafe(no_mangle)] static mut {object}: [u64; {words}] = [0; {words}];\n");
        list += &format!("(constants::{name}, (&raw mut {object}).cast()),");
    }
    code += &format!(
        "fn objects() -> [(Constant, *mut u8); {}] {{ [{list}] }}\n",
        objects.len()
    );
    for Constant { name, .. } in constants.iter().filter(|it| it.is_open_mpi_function()) {
        let effect = match name {
            _ if name.ends_with("DUP_FN") => "duplicate",
            _ if name.ends_with("COPY_FN") => "do_not_copy",
            _ => "delete",
        };
        code += &format!("mica_c::predefined_callback!({effect} OMPI_C_{name});\n");
    }
    code
}
