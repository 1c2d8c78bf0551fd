//! Reads `constants.txt`.

use crate::Kind;

/// A named value of `mpi.h`.
#[derive(Debug)]
pub struct Constant {
    /// The name, with its `MPI_` prefix.
    pub name: String,
    /// The value in the standard ABI.
    pub standard: i64,
    /// The value in MPICH's ABI, if its header gives a number that matters to Mica.
    pub mpich: Option<i64>,
    pub(crate) kind: Kind,
    pub(crate) section: &'static str,
}

/// Every constant, in the order of the description.
pub fn constants() -> Vec<Constant> {
    let parse = |(section, line): (_, &'static str)| {
        let [name, kind, standard, mpich] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("constants.txt: `{line}` does not have four columns");
        };
        Constant {
            name: format!("MPI_{name}"),
            standard: number(standard),
            mpich: (mpich != "-").then(|| number(mpich)),
            kind: Kind::parse(kind),
            section,
        }
    };
    crate::lines(include_str!("../constants.txt"))
        .map(parse)
        .collect()
}

fn number(text: &str) -> i64 {
    text.strip_prefix("0x")
        .map_or_else(|| text.parse(), |digits| i64::from_str_radix(digits, 16))
        .unwrap_or_else(|_| panic!("constants.txt: `{text}` is not a number"))
}
