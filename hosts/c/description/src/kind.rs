//! The type of an argument, a result or a constant.

/// The kinds that differ between a function and its large-count form, and what each is in both.
const WIDENED: [(&str, [&str; 2]); 3] = [
    ("count", ["int", "large"]),
    ("disp", ["int", "aint"]),
    ("bytes", ["aint", "large"]),
];

/// The objects that a program knows by handle.
pub const HANDLES: [&str; 11] = [
    "Comm",
    "Datatype",
    "Errhandler",
    "File",
    "Group",
    "Info",
    "Message",
    "Op",
    "Request",
    "Session",
    "Win",
];

/// A C type.
#[derive(Clone, Copy, Debug)]
pub struct Kind {
    /// The name of the type, without pointers.
    pub base: &'static str,
    /// The levels of indirection, of which an array is one.
    pub depth: usize,
    /// Whether the outer level is an array.
    pub array: bool,
    /// Whether what it points to is `const`.
    pub read_only: bool,
}

impl Kind {
    pub(crate) fn parse(text: &'static str) -> Self {
        let base = text.trim_matches(['*', '&', '[', ']']);
        let marks = text.matches(['*', '&', '[']).count();
        Self {
            base,
            depth: marks - usize::from(text.starts_with("*[")),
            array: text.ends_with(']'),
            read_only: text.starts_with(['&', '[']),
        }
    }

    pub(crate) fn widens(self) -> bool {
        WIDENED.iter().any(|(name, _)| *name == self.base)
    }

    /// What this is in a function's ordinary or large-count form.
    pub(crate) fn in_form(self, large: bool) -> Self {
        let forms = WIDENED.iter().find(|(name, _)| *name == self.base);
        let base = forms.map_or(self.base, |(_, forms)| forms[usize::from(large)]);
        Self { base, ..self }
    }

    /// Whether the type, without pointers, is a handle.
    pub fn is_handle(self) -> bool {
        HANDLES.contains(&self.base)
    }

    /// Declares `name`, which may be empty, in C.
    pub(crate) fn declare(self, name: &str) -> String {
        let base = match self.base {
            "..." => return "...".to_owned(),
            "triplets" => return format!("int {name}[][3]"),
            "aint" => "MPI_Aint".to_owned(),
            "large" => "MPI_Count".to_owned(),
            "int" | "char" | "void" | "double" => self.base.to_owned(),
            other => format!("MPI_{other}"),
        };
        let constant = if self.read_only { "const " } else { "" };
        // GCC warns where an array is passed a small address, such as `MPI_STATUSES_IGNORE`.
        let array = self.array && !["Status", "int"].contains(&self.base);
        let stars = "*".repeat(self.depth - usize::from(array));
        let brackets = if array { "[]" } else { "" };
        format!("{constant}{base} {stars}{name}{brackets}")
            .trim_end()
            .to_owned()
    }
}
