//! The names that a library exports: each compiler's spellings of each function, and what programs
//! take from the other MPIs' modules. A function's name is one jump, which costs little to compile.

use std::collections::BTreeMap;
use std::env;

use mica_c_description::{Abi, HANDLES};

use crate::binding::{Binding, Role};
use crate::constants;

/// The functions that return an address, which the module `mpi` also has with a `TYPE(C_PTR)`.
pub fn has_c_ptr_form(binding: &Binding) -> bool {
    !binding.is_large() && binding.visible().any(|it| it.keyword == "baseptr")
}

/// The predefined attribute callbacks: the start of the name, and the type of a value.
pub const CALLBACK_OWNERS: [(&str, &str); 4] = [
    ("", "i32"),
    ("COMM_", "i64"),
    ("TYPE_", "i64"),
    ("WIN_", "i64"),
];

/// A Rust module with every export but the sentinels.
pub fn rust(abi: Abi, bindings: &[Binding]) -> String {
    let mut exports = Exports {
        abi,
        functions: BTreeMap::new(),
        items: String::new(),
    };
    bindings.iter().for_each(|binding| exports.binding(binding));
    exports.callbacks();
    exports.handles();
    exports.sizes();
    if abi == Abi::Mpich {
        // Libraries call these to have MPICH find the sentinels, which here the loader has done.
        exports.symbol("mpirinitf_".to_owned(), "nothing");
        exports.symbol("mpirinitc_".to_owned(), "nothing");
        exports.data("MPIR_F_NeedInit", "i32", "0");
    }
    exports.external("MPI_F_sync_reg", "nothing");
    exports.f08("MPI_F_sync_reg_f08", "nothing");
    exports.f08("MPI_F_sync_reg_f08ts", "nothing");

    let is_x86 = env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "x86_64");
    let jump = if is_x86 { "jmp" } else { "b" };
    let (mut code, mut no_conversion) = (exports.items, String::new());
    for (name, target) in &exports.functions {
        code += &format!(
            "#[unsafe(naked)] #[unsafe(no_mangle)] extern \"C\" fn {name}() \
             {{ naked_asm!(\"{jump} {{}}\", sym {target}) }}\n"
        );
        if name.to_lowercase().contains("conversion_fn_null") {
            no_conversion += &format!("|| procedure.is({name} as *const (), 0)");
        }
    }
    format!(
        "mod exports {{\nuse core::arch::naked_asm;\nuse mica_fortran::{{procedures::*, *}};\n\
         use crate::entry_points;\n{code}\
         pub fn is_no_conversion(procedure: Argument) -> bool {{ false {no_conversion} }}\n}}"
    )
}

struct Exports {
    abi: Abi,
    /// Each name, and the Rust function that it leads to.
    functions: BTreeMap<String, String>,
    /// Other Rust items.
    items: String,
}

impl Exports {
    fn symbol(&mut self, name: String, target: &str) {
        self.functions.insert(name, target.to_owned());
    }

    /// A procedure of `mpif.h` and its profiling name, as compilers spell them.
    fn external(&mut self, name: &str, target: &str) {
        for name in [name.to_owned(), format!("P{name}")] {
            for suffix in ["", "_", "__"] {
                self.symbol(name.to_lowercase() + suffix, target);
            }
            self.symbol(name.to_uppercase(), target);
            if self.abi == Abi::OpenMpi {
                self.symbol(format!("{name}_f"), target);
                self.symbol(format!("{name}_f08"), target);
            }
        }
        if self.abi == Abi::OpenMpi {
            self.symbol(format!("o{}_f", name.to_lowercase()), target);
        }
    }

    /// A procedure of `mpi_f08` and its profiling name.
    fn f08(&mut self, name: &str, target: &str) {
        let name = name.to_lowercase();
        self.symbol(format!("{name}_"), target);
        self.symbol(format!("p{name}_"), target);
        if self.abi == Abi::Mpich {
            // Its own profiling names; and its large-count names before release 4.1.
            let (prefix, rest) = name.split_once('_').expect("a name has a prefix");
            let mut forms = vec![rest.to_owned()];
            forms.extend(
                rest.split_once("_c_f08")
                    .map(|(a, b)| format!("{a}_f08{b}_large")),
            );
            for form in forms {
                self.symbol(format!("{prefix}_{form}_"), target);
                self.symbol(format!("p{prefix}r_{form}_"), target);
            }
        }
    }

    /// The symbols that gfortran and Intel's compilers make of `name` in `module`.
    fn in_module(&self, module: &str, name: &str) -> Vec<String> {
        let name = name.to_lowercase();
        let mut symbols = vec![format!("__{module}_MOD_{name}")];
        if self.abi == Abi::Mpich {
            symbols.push(format!("{module}_mp_{name}_"));
        }
        symbols
    }

    fn module_procedure(&mut self, module: &str, name: &str, target: &str) {
        for symbol in self.in_module(module, name) {
            self.symbol(symbol, target);
        }
    }

    fn binding(&mut self, binding: &Binding) {
        let (name, is_open_mpi) = (&binding.name, self.abi == Abi::OpenMpi);
        let target = format!("entry_points::{name}");
        let mut prefixes = vec![binding.prefix];
        // Open MPI 4 has persistent collectives as an extension.
        if is_open_mpi && binding.c.collective.is_some() && name.ends_with("_init") {
            prefixes.push("MPIX");
        }
        // MPICH 4.0 gave these early names the standard's prefix.
        if name.starts_with("Delete_error") {
            prefixes.push("MPI");
        }
        let variant = if binding.is_detach() {
            "_without_address"
        } else if binding.prefix == "MPIX" && binding.c.result.is_some() {
            "_as_subroutine"
        } else {
            ""
        };
        for prefix in prefixes {
            if !binding.is_large() {
                self.external(&format!("{prefix}_{name}"), &format!("{target}{variant}"));
            }
            if !binding.is_old() && (is_open_mpi || !binding.has(Role::Buffer)) {
                self.f08(&format!("{prefix}_{name}_f08"), &target);
            }
        }
        if !binding.is_old() && binding.has(Role::Buffer) {
            let target = format!("{target}_by_descriptor");
            self.f08(
                &format!("{}_{}", binding.prefix, binding.f08_name()),
                &target,
            );
            for label in ["MPI", "PMPI"]
                .map(|prefix| binding.label(prefix))
                .into_iter()
                .flatten()
            {
                self.symbol(label, &target);
            }
        }
        // Intel MPI leaves out this one's `ts`, and Open MPI misspells that one's profiling name.
        match (name.as_str(), is_open_mpi) {
            ("Free_mem", false) => self.f08("MPI_Free_mem_f08", &format!("{target}_by_descriptor")),
            ("Neighbor_alltoallv_init", true) => {
                self.symbol("pmpi_ineighbor_alltoallv_init_f08_".to_owned(), &target);
            }
            _ => {}
        }
        if has_c_ptr_form(binding) {
            self.external(&format!("MPI_{name}_cptr"), &target);
        }
        if self.abi == Abi::Mpich && ["Status_f2f08", "Status_f082f"].contains(&name.as_str()) {
            self.module_procedure("mpi_f08_types", &format!("MPI_{name}"), &target);
            self.module_procedure("mpi_f08_types", &format!("PMPI_{name}"), &target);
        }
    }

    fn callbacks(&mut self) {
        let mut callbacks = vec![
            ("CONVERSION_FN_NULL".to_owned(), "nothing".to_owned()),
            ("CONVERSION_FN_NULL_C".to_owned(), "nothing".to_owned()),
        ];
        for (owner, value) in CALLBACK_OWNERS {
            callbacks.push((format!("{owner}DUP_FN"), format!("dup_fn::<{value}>")));
            for name in ["NULL_COPY_FN", "NULL_DELETE_FN"] {
                callbacks.push((format!("{owner}{name}"), name.to_lowercase()));
            }
        }
        for (name, target) in callbacks {
            let name = format!("MPI_{name}");
            self.external(&name, &target);
            self.module_procedure("mpi_f08_callbacks", &name, &target);
        }
    }

    /// Handles' operators, predefined values and type tables.
    fn handles(&mut self) {
        let is_mpich = self.abi == Abi::Mpich;
        let mut types = Vec::from(HANDLES.map(|kind| (format!("mpi_{}", kind.to_lowercase()), 1)));
        if is_mpich {
            types.push(("mpix_stream".to_owned(), 1));
        }
        for (name, _) in &types {
            let kind = name.rsplit('_').next().unwrap_or_default();
            for (word, target) in [("eq", "equal"), ("ne", "unequal"), ("neq", "unequal")] {
                self.symbol(format!("mica_{kind}_{word}_"), target);
                if is_mpich {
                    self.module_procedure("mpi_constants", &format!("{kind}{word}"), target);
                    for form in [word, &format!("f08_{word}_f"), &format!("f_{word}_f08")] {
                        self.module_procedure("mpi_f08_types", &format!("{name}_{form}"), target);
                    }
                } else {
                    for module in ["mpi_types", "mpi_f08_types"] {
                        self.module_procedure(module, &format!("ompi_{kind}_op_{word}"), target);
                    }
                }
            }
        }

        let status_size = constants::in_c(self.abi, "F_STATUS_SIZE");
        types.push(("mpi_status".to_owned(), status_size));
        let of_mpi = if is_mpich {
            "mpi_constants"
        } else {
            "mpi_types"
        };
        for module in [of_mpi, "mpi_f08_types"] {
            for (name, words) in &types {
                self.type_table(module, &format!("{module}_M{}", &name[1..]), *words);
            }
        }
        // A program takes these from whichever of its modules has them.
        let module = if is_mpich {
            "mpi_c_interface_types"
        } else {
            "mpi_f08_types"
        };
        for name in ["__iso_c_binding_C_ptr", "__iso_c_binding_C_funptr"] {
            self.type_table(module, name, 2);
        }

        for constant in constants::all(self.abi).iter().filter(|it| it.is_handle) {
            let mut names = vec![constant.name.to_lowercase()];
            if constant.name == "MPI_CXX_FLOAT_COMPLEX" {
                names.push("mpi_cxx_complex".to_owned());
            }
            for name in names {
                let symbols = if is_mpich {
                    self.in_module("mpi_f08_compile_constants", &name)
                } else {
                    let old = format!("ompi_f08_{}", name.trim_end_matches("_t"));
                    [self.in_module("mpi_f08_types", &name), vec![old]].concat()
                };
                for symbol in symbols {
                    self.data(&symbol, "i32", &constant.value.to_string());
                }
            }
        }
    }

    fn data(&mut self, symbol: &str, of: &str, value: &str) {
        self.items += &format!("#[unsafe(no_mangle)] static {symbol}: {of} = {value};\n");
    }

    /// What gfortran refers to when a program puts the type `full` in a `class(*)` variable.
    fn type_table(&mut self, module: &str, full: &str, words: i64) {
        // gfortran's own hash of the name (sdbm), by which `select type` tells types apart.
        let hash = full.bytes().fold(0_u32, |hash, byte| {
            hash.wrapping_mul(65599).wrapping_add(byte.into())
        }) % 100_000_000;
        let symbol = |part| format!("__{module}_MOD___{part}_{full}");
        let (initial, array) = (symbol("def_init"), format!("[i32; {words}]"));
        self.symbol(symbol("copy"), &format!("copy::<{words}>"));
        self.data(&initial, &array, &format!("[0; {words}]"));
        let table = format!("TypeTable::new({hash}, &{initial})");
        self.data(&symbol("vtab"), "TypeTable", &table);
    }

    /// `MPI_Sizeof`, which the other MPIs have for each type.
    fn sizes(&mut self) {
        self.f08("MPI_Sizeof_f08ts", "size_of_element");
        let mut types = vec![("character".to_owned(), 1), ("logical".to_owned(), 4)];
        for bytes in [1, 2, 4, 8] {
            types.push((format!("int{}", 8 * bytes), bytes));
        }
        for bytes in [4, 8, 16] {
            types.push((format!("real{}", 8 * bytes), bytes));
            types.push((format!("complex{}", 8 * bytes), 2 * bytes));
        }
        for (name, bytes) in types {
            let target = format!("size_is::<{bytes}>");
            if self.abi == Abi::Mpich {
                let is_numeric = name.ends_with(|last: char| last.is_ascii_digit());
                let name = format!("mpi_sizeof_{}{name}", if is_numeric { "x" } else { "" });
                self.module_procedure("mpi_f08_types", &name, &target);
                continue;
            }
            let ranks = (1..=15).map(|rank| format!("r{rank}"));
            for rank in ranks.chain(["scalar".to_owned()]) {
                self.symbol(format!("mpi_sizeof_{name}_{rank}_"), &target);
                self.symbol(format!("pmpi_sizeof_{name}_{rank}_"), &target);
            }
        }
        if self.abi == Abi::OpenMpi {
            return;
        }
        // The module `mpi` ends a name with the size, or with nothing for a default kind.
        let sized = [
            "ch1", "cx8", "cx16", "i1", "i2", "i4", "i8", "l4", "r4", "r8",
        ];
        let sized = sized.map(|name| (name, name.trim_start_matches(char::is_alphabetic)));
        let defaults = [
            ("ch", "1"),
            ("cx", "8"),
            ("d", "8"),
            ("i", "4"),
            ("l", "4"),
            ("r", "4"),
        ];
        for (name, bytes) in sized.into_iter().chain(defaults) {
            for vector in ["", "v"] {
                let name = format!("mpi_sizeof_{name}{vector}");
                self.module_procedure("mpi_sizeofs", &name, &format!("size_is::<{bytes}>"));
            }
        }
    }
}
