//! The Rust functions that Fortran calls. `exports` gives them their names.
//!
//! One function serves `mpif.h`, `mpi` and `mpi_f08`, whose derived types are laid out as the
//! integers that they replace. Where `mpi_f08` passes descriptors, a second one comes first.

use mica_c_description::Abi;

use crate::binding::{Binding, Parameter, Role};
use crate::constants::in_c;

/// A Rust module with the functions, and one within it that declares C's.
pub fn rust(abi: Abi, bindings: &[Binding]) -> String {
    let (mut imports, mut code) = (String::new(), String::new());
    for binding in bindings {
        let entry = Entry { abi, binding };
        imports += &entry.import();
        code += &entry.by_address();
        if binding.prefix == "MPIX" && binding.c.result.is_some() {
            code += &entry.as_subroutine();
        } else if binding.has(Role::Buffer) {
            code += &(entry.by_descriptor() + &entry.by_section());
        } else if binding.is_detach() {
            code += &entry.without_address();
        }
    }
    for kind in mica_c_description::HANDLES {
        let name = if kind == "Datatype" { "Type" } else { kind };
        imports += &format!(
            "pub safe fn PMPI_{name}_f2c(_: i32) -> usize;\npub safe fn PMPI_{name}_c2f(_: usize) -> i32;\n"
        );
        code += &format!("const {kind}: Translation = (c::PMPI_{name}_f2c, c::PMPI_{name}_c2f);\n");
    }
    format!(
        "mod entry_points {{\nuse mica_fortran::*;\nuse crate::sentinels;\n\
         mod c {{ use super::Argument; unsafe extern \"C\" {{\n{imports}}} }}\n{code}}}"
    )
}

struct Entry<'a> {
    abi: Abi,
    binding: &'a Binding,
}

impl Entry<'_> {
    /// Whether the C library must be told that Fortran calls. See `Caller`.
    fn needs_caller(&self) -> bool {
        let binding = self.binding;
        (binding.has(Role::Word) || binding.has(Role::Procedure)) && !self.has_own_callbacks()
    }

    /// Whether `mica_fortran::callbacks` stands between C and the call's procedures.
    fn has_own_callbacks(&self) -> bool {
        self.with_role(Role::Procedure).count() == 3
    }

    fn with_role(&self, role: Role) -> impl Iterator<Item = &Parameter> {
        self.binding.visible().filter(move |it| it.role == role)
    }

    /// A profiler that replaces C's functions sees Fortran's calls too with MPICH, and not with
    /// Open MPI. Tools count on either.
    fn c_name(&self) -> String {
        let is_seen = self.abi == Abi::Mpich && !self.needs_caller();
        format!("{}{}", if is_seen { "" } else { "P" }, self.binding.c.name)
    }

    fn is_translated(&self, parameter: &Parameter) -> bool {
        parameter.role == Role::Handle
            && (self.abi == Abi::OpenMpi || parameter.kind.base == "File")
    }

    fn result(&self) -> &str {
        match self.binding.c.result {
            Some(kind) if kind.base == "double" => "f64",
            Some(kind) if kind.base == "aint" => "i64",
            _ => "i32",
        }
    }

    fn import(&self) -> String {
        let types = self.binding.parameters.iter().map(|it| match it {
            _ if it.kind.depth > 0 || it.kind.base == "triplets" => "_: Argument, ",
            _ if self.is_translated(it) => "_: usize, ",
            _ if it.is_wide() => "_: i64, ",
            _ => "_: i32, ",
        });
        let types: String = types.collect();
        let (name, result) = (self.c_name(), self.result());
        format!("pub safe fn {name}({types}) -> {result};\n")
    }

    /// The names and types of what Fortran passes.
    fn passed(&self) -> Vec<(String, &str)> {
        let visible = self.binding.visible().map(|it| it.keyword.clone());
        let ierror = self.binding.has_ierror().then(|| "ierror".to_owned());
        let arguments = visible.chain(ierror).map(|name| (name, "Argument"));
        let lengths = self.with_role(Role::Text);
        let lengths = lengths.map(|it| (format!("{}_length", it.keyword), "u32"));
        arguments.chain(lengths).collect()
    }

    fn function(&self, suffix: &str, body: &str) -> String {
        let passed = self.passed().into_iter();
        let passed: String = passed.map(|(name, of)| format!("{name}: {of}, ")).collect();
        let result = self.binding.c.result.map_or("()", |_| self.result());
        let name = &self.binding.name;
        format!("pub extern \"C\" fn {name}{suffix}({passed}) -> {result} {{\n{body}\n}}\n")
    }

    /// Calls the function that takes addresses, with each argument as `replace` has it.
    fn forward(&self, replace: impl Fn(&str) -> Option<String>) -> String {
        let passed = self.passed().into_iter();
        let passed = passed.map(|(name, _)| replace(&name).unwrap_or(name));
        let passed: Vec<_> = passed.collect();
        format!("{}({});", self.binding.name, passed.join(", "))
    }

    fn by_address(&self) -> String {
        let binding = self.binding;
        let mut body = String::new();
        if self.needs_caller() {
            let size = if binding.is_old() { 4 } else { 8 };
            body += &format!("let _caller = Caller::new({size});\n");
        }
        if self.abi == Abi::OpenMpi && binding.name.to_lowercase().contains("alltoallw") {
            let kinds = ["CART", "GRAPH", "DIST_GRAPH"].map(|name| in_c(self.abi, name));
            let peers = match binding.name.contains("eighbor") {
                true => format!("neighbors(Comm.0(comm.get()), {kinds:?})"),
                false => "all(Comm.0(comm.get()))".to_owned(),
            };
            body += &format!(
                "let (sources, mut destinations) = peers::{peers};\n\
                 if sentinels::buffer(sendbuf) == Argument::word({}) {{ destinations = 0 }}\n",
                in_c(self.abi, "IN_PLACE")
            );
        }
        if binding.name.starts_with("Comm_spawn") {
            let comm = match self.abi {
                Abi::OpenMpi => "Comm.0(comm.get())",
                _ => "comm.get::<u32>() as usize",
            };
            body += &format!("let is_root = peers::is_root({comm}, root.get());\n");
        }
        if binding.name == "Comm_spawn_multiple" {
            body += "let programs: i64 = if is_root { count.get::<i32>().into() } else { 0 };\n";
        }
        let values = binding.parameters.iter().enumerate();
        let values: Vec<_> = values.map(|(at, it)| self.value(at, it)).collect();
        let call = format!("c::{}({})", self.c_name(), values.join(", "));
        body += &match binding.c.result {
            Some(_) => call,
            None if binding.has_ierror() => format!("ierror.report({call});"),
            None => call + ";",
        };
        self.function("", &body)
    }

    /// The form of a detach call that returns no address. Only `mpi_f08` gets a detached buffer's
    /// address. Other programs pass the buffer itself.
    fn without_address(&self) -> String {
        let replace = |name: &str| (name == "buffer_addr").then(|| "unused.c()".to_owned());
        let room = "let mut unused = Widened::new(size, 1);\n".to_owned();
        self.function("_without_address", &(room + &self.forward(replace)))
    }

    /// The form of a function that is called as a subroutine. In `mpif.h`, MPICH returns an
    /// extension's result in a last argument.
    fn as_subroutine(&self) -> String {
        let names: Vec<_> = self.passed().into_iter().map(|(name, _)| name).collect();
        let passed: String = names.iter().map(|it| format!("{it}: Argument, ")).collect();
        let (name, names) = (&self.binding.name, names.join(", "));
        format!(
            "pub extern \"C\" fn {name}_as_subroutine({passed}result: Argument) \
             {{ result.report({name}({names})) }}\n"
        )
    }

    /// The expression that C gets for the parameter at `position`.
    fn value(&self, position: usize, parameter: &Parameter) -> String {
        let Parameter { keyword, kind, .. } = parameter;
        let binding = self.binding;
        let is_short = binding.is_old() && (parameter.is_wide() || parameter.role == Role::Word);
        match (parameter.role, keyword.as_str()) {
            (Role::Absent, _) if kind.depth == 0 => "0".to_owned(),
            (Role::Absent, _) => "Argument::NULL".to_owned(),
            (Role::Handle, _) if self.is_translated(parameter) => self.handle(position, parameter),
            (Role::Status, _) => format!("sentinels::status({keyword})"),
            (Role::Buffer, _) if binding.name.contains("attach") && keyword == "buffer" => {
                format!("sentinels::attached({keyword})")
            }
            (Role::Buffer, _) => format!("sentinels::buffer({keyword})"),
            (Role::Text, _) => self.text(parameter),
            (Role::Index, "index") => format!("Indices::one({keyword}).c()"),
            (Role::Index, _) => format!("Indices::some(outcount, {keyword}).c()"),
            (Role::Procedure | Role::Word, _) if self.has_own_callbacks() => {
                self.callback(parameter)
            }
            (Role::Word, _) if !binding.name.contains("get") => {
                let of = if is_short { "i32" } else { "i64" };
                format!("Argument::word({keyword}.get::<{of}>().into())")
            }
            _ if is_short && kind.depth == 0 => format!("{keyword}.get::<i32>().into()"),
            _ if is_short && kind.array => format!("Widened::new({keyword}, count.get()).c()"),
            _ if is_short => format!("Narrow::new({keyword}).c()"),
            (_, "buflen" | "pset_len") => format!("Capacity::new({keyword}).c()"),
            (_, "weights" | "sourceweights" | "destweights") => {
                format!("sentinels::weights({keyword})")
            }
            (_, "array_of_errcodes") => format!("sentinels::errcodes({keyword})"),
            _ if kind.depth == 0 && kind.base != "triplets" => format!("{keyword}.get()"),
            _ => keyword.clone(),
        }
    }

    fn handle(&self, position: usize, parameter: &Parameter) -> String {
        let Parameter { keyword, kind, .. } = parameter;
        let name = self.binding.name.as_str();
        if kind.depth == 0 {
            return format!("{}.0({keyword}.get())", kind.base);
        }
        let integer = |names: &[&str]| {
            let mut counts = self.binding.visible();
            let count = counts.find(|it| names.contains(&it.keyword.as_str()));
            integer(count.expect("an array of handles has a count"))
        };
        let count = match keyword.as_str() {
            _ if !kind.array => "1".to_owned(),
            "array_of_info" => "programs".to_owned(),
            "sendtypes" => "destinations.into()".to_owned(),
            "recvtypes" => "sources.into()".to_owned(),
            _ => integer(&["count", "incount", "max_datatypes"]),
        };
        // Calls that start from nothing aside, a leading handle is the one that is acted on.
        let makes = ["create", "get", "iflush"]
            .iter()
            .any(|it| name.contains(it));
        let direction = match keyword.as_str() {
            _ if kind.read_only || name == "Type_struct" && kind.array => "input",
            "array_of_requests" => "both",
            "message" if name.contains("recv") => "both",
            _ if position == 0 && !makes => "both",
            _ => "output",
        };
        format!(
            "Handles::{direction}({keyword}, {count}, {}).c()",
            kind.base
        )
    }

    fn text(&self, Parameter { keyword, kind, .. }: &Parameter) -> String {
        let string = format!("{keyword}, {keyword}_length");
        let arguments = format!("sentinels::argv({keyword}), {keyword}_length");
        match keyword.as_str() {
            "command" => return format!("Text::trimmed({string}).c()"),
            "argv" => return format!("List::arguments({arguments}, is_root).c()"),
            "array_of_commands" => return format!("List::commands({string}, programs).c()"),
            "array_of_argv" => return format!("List::rows({arguments}, programs).c()"),
            _ => assert!(kind.depth == 1, "{keyword}: lists of strings need a rule"),
        }
        if kind.read_only {
            let is_info = self.binding.name.starts_with("Info_");
            let read = if is_info { "trimmed" } else { "new" };
            return format!("Text::{read}({string}).c()");
        }
        let mut rooms = self.binding.visible();
        let room = rooms.find(|it| ["valuelen", "buflen", "pset_len"].contains(&&*it.keyword));
        let room = room.map_or("0".to_owned(), |it| format!("{}.get()", it.keyword));
        format!("TextOut::new({string}, {room}).c()")
    }

    fn callback(&self, Parameter { keyword, role, .. }: &Parameter) -> String {
        if *role == Role::Word {
            let procedures = self
                .with_role(Role::Procedure)
                .map(|it| it.keyword.as_str());
            let procedures = procedures.collect::<Vec<_>>().join(", ");
            return format!("callbacks::State::boxed([{procedures}], {keyword})");
        }
        let callback = format!("Argument::word(callbacks::{keyword} as *const () as i64)");
        if !keyword.contains("conversion") {
            return callback;
        }
        format!(
            "if crate::exports::is_no_conversion({keyword}) {{ Argument::NULL }} else {{ {callback} }}"
        )
    }

    /// Passes plain arrays on at once, with none of the guards that a section needs.
    fn by_descriptor(&self) -> String {
        let buffers = Vec::from_iter(self.with_role(Role::Buffer).map(|it| &*it.keyword));
        let tests = Vec::from_iter(buffers.iter().map(|it| format!("Array::is_plain({it})")));
        let address =
            |name: &str| (buffers.contains(&name)).then(|| format!("Array::new({name}).address()"));
        let passed = Vec::from_iter(self.passed().into_iter().map(|(name, _)| name));
        let body = format!(
            "if {} {{ {} }} else {{ {}_by_section({}); }}",
            tests.join(" && "),
            self.forward(address),
            self.binding.name,
            passed.join(", ")
        );
        self.function("_by_descriptor", &body)
    }

    /// Takes any arrays: one with gaps becomes a datatype or a packed copy.
    fn by_section(&self) -> String {
        let binding = self.binding;
        let (name, parameters) = (binding.name.as_str(), &binding.parameters);
        let mut owners = parameters.iter().filter(|it| it.kind.depth == 0);
        let owner = owners.find(|it| ["Comm", "File", "Win"].contains(&it.kind.base));
        let owner = owner.map_or("0".to_owned(), |it| match self.is_translated(it) {
            true => self.handle(0, it),
            false => format!("{}.get::<u32>() as usize", it.keyword),
        });
        let mut body = format!(
            "let call = Call {{ name: c{:?}, owner: {owner}, ierror }};\n\
             let mut copies = Copies::default();\n",
            binding.c.name
        );
        let is_copied = binding.c.collective.is_some()
            || ["Pack", "Unpack", "Reduce_local"]
                .iter()
                .any(|start| name.starts_with(start));
        let names_only = ["Address", "Get_address", "Free_mem", "Win_detach"].contains(&name)
            || name.ends_with("_end");
        let mut replaced = Vec::new();
        for (position, parameter) in parameters.iter().enumerate() {
            let buffer = &parameter.keyword;
            body += &match &parameters[position + 1..] {
                _ if parameter.role != Role::Buffer => continue,
                _ if names_only => format!("let {buffer} = Array::new({buffer}).address();\n"),
                _ if is_copied => {
                    let is_written = !parameter.is_input();
                    format!("let {buffer} = copies.add({buffer}, {is_written});\n")
                }
                [count, datatype, ..]
                    if count.role == Role::Integer && datatype.kind.base == "Datatype" =>
                {
                    replaced.extend([
                        (buffer, format!("{buffer}.address")),
                        (&count.keyword, format!("{buffer}.count()")),
                        (&datatype.keyword, format!("{buffer}.datatype()")),
                    ]);
                    let (count, datatype) = (integer(count), &datatype.keyword);
                    let typed = format!("Typed::new(call, {buffer}, {count}, {datatype})");
                    format!("let Some(mut {buffer}) = {typed} else {{ return }};\n")
                }
                _ => {
                    format!("let Some({buffer}) = contiguous(call, {buffer}) else {{ return }};\n")
                }
            };
        }
        if is_copied && parameters.iter().any(|it| it.keyword == "request") {
            body += "copies.defer();\n";
        }
        body += &self.forward(|name| {
            let found = replaced.iter().find(|(keyword, _)| *keyword == name);
            found.map(|(_, value)| value.clone())
        });
        "#[inline(never)] ".to_owned() + &self.function("_by_section", &body)
    }
}

/// An integer argument's value, as an `i64`.
fn integer(parameter: &Parameter) -> String {
    let of = if parameter.is_wide() { "i64" } else { "i32" };
    format!("{}.get::<{of}>().into()", parameter.keyword)
}
