//! Fortran's named constants, most of which are C's.

use mica_c_description::{Abi, constants, constants_and_extensions};

/// A named integer or handle.
pub struct Constant {
    pub name: String,
    /// `int`, `Offset` or a kind of handle.
    pub base: &'static str,
    pub value: i64,
    pub is_handle: bool,
}

/// C's value of a constant, by its name without prefix.
pub fn in_c(abi: Abi, name: &str) -> i64 {
    let all = constants();
    let constant = all.iter().find(|it| it.name == format!("MPI_{name}"));
    let constant = constant.unwrap_or_else(|| panic!("constants.txt lacks {name}"));
    constant.value(abi).unwrap_or(constant.standard)
}

/// Every constant of `mpif.h` that is a number.
pub fn all(abi: Abi) -> Vec<Constant> {
    let mut all = Vec::new();
    for constant in constants_and_extensions() {
        let (name, kind) = (&constant.name, constant.kind);
        let is_c_only = !name.starts_with("MPI_")
            || kind.depth > 0
            || name.starts_with("MPI_T_")
            || name.starts_with("MPI_F_");
        let Some(mut value) = constant.value(abi).filter(|_| !is_c_only) else {
            continue;
        };
        if kind.is_handle() {
            value = (value as i32).into();
        } else if name.starts_with("MPI_MAX_") {
            value -= 1; // C counts the zero that ends a string
        } else if abi == Abi::Mpich
            && constant.section == "Attribute keys"
            && name != "MPI_KEYVAL_INVALID"
        {
            value += 1;
        }
        all.push(Constant {
            name: name.clone(),
            base: kind.base,
            value,
            is_handle: kind.is_handle(),
        });
    }
    let c = |name| in_c(abi, name);
    let own = [
        ("STATUS_SIZE", c("F_STATUS_SIZE")),
        ("SOURCE", c("F_SOURCE") + 1),
        ("TAG", c("F_TAG") + 1),
        ("ERROR", c("F_ERROR") + 1),
        ("INTEGER_KIND", 4),
        ("ADDRESS_KIND", 8),
        ("OFFSET_KIND", 8),
        ("COUNT_KIND", 8),
        // Old programs compare with these; no call returns them.
        ("COMBINER_HVECTOR_INTEGER", c("COMBINER_HVECTOR") - 1),
        ("COMBINER_HINDEXED_INTEGER", c("COMBINER_HINDEXED") - 1),
        ("COMBINER_STRUCT_INTEGER", c("COMBINER_STRUCT") - 1),
    ];
    for (name, value) in own {
        let name = format!("MPI_{name}");
        if !all.iter().any(|known| known.name == name) {
            all.push(Constant {
                name,
                base: "int",
                value,
                is_handle: false,
            });
        }
    }
    all
}
