//! Datatypes and their handles.

use std::sync::{Arc, LazyLock, Mutex};

use mica::raw::Attributes;
use mica::{Datatype, ErrorClass, Predefined};

use super::{HasAttributes, Object, kind};
use crate::arguments::Handle;
use crate::constants::*;
use crate::failure::{Failure, Result};
use crate::process::lock;
use crate::{Abi, Constant};

pub struct Type {
    datatype: Datatype,
    attributes: Attributes,
    /// The program's hold, once a reduction with a user operation shares it.
    hold: Mutex<Option<Arc<Hold>>>,
}

/// Keeps the handle of a derived type valid.
pub struct Hold(u32);

impl Drop for Hold {
    fn drop(&mut self) {
        Type::table().remove(self.0);
    }
}

/// Predefined handles, each at its [`position`].
type Index = [(u32, Option<Predefined>); 256];

static STANDARD: Index = index(Abi::Standard);
static MPICH: Index = index(Abi::Mpich);
static OPEN_MPI: Index = index(Abi::OpenMpi);

/// The handles that the standard does not have. mpi4py uses the first for NumPy's `float16`.
const EXTENSIONS: [(Constant, Predefined); 4] = [
    (MPIX_C_FLOAT16, Predefined::CFloat16),
    (MPIX_C_SHORT_FLOAT_COMPLEX, Predefined::Complex4),
    (MPIX_CXX_SHORT_FLOAT_COMPLEX, Predefined::Complex4),
    (MPIX_LONG_DOUBLE_COMPLEX, Predefined::CLongDoubleComplex),
];

/// The types from `MPI_Type_create_f90_*`. They count as predefined, so each is made once.
static FORTRAN: Mutex<Vec<(Datatype, u32)>> = Mutex::new(Vec::new());

/// A predefined handle's place in an [`Index`]. The low byte tells them apart, but for MPICH's
/// pairs, which have the top bit set.
#[inline]
const fn position(handle: u32) -> usize {
    (handle ^ (handle >> 24 & 0x80)) as u8 as usize
}

/// Matches the description's handles with the types of the Rust API, by name.
const fn index(abi: Abi) -> Index {
    const fn enter(index: &mut Index, handle: i64, predefined: Predefined) {
        if handle != -1 {
            let entry = &mut index[position(handle as u32)];
            assert!(entry.1.is_none());
            *entry = (handle as u32, Some(predefined));
        }
    }
    let mut index = [(0, None); _];
    let mut pair = 0;
    while pair < Predefined::ALL.len() * DATATYPES.len() {
        let predefined = Predefined::ALL[pair / DATATYPES.len()];
        let (name, constant) = DATATYPES[pair % DATATYPES.len()];
        if name.eq_ignore_ascii_case(predefined.name()) {
            enter(&mut index, constant.value_in(abi), predefined);
        }
        pair += 1;
    }
    let mut row = 0;
    while row < EXTENSIONS.len() {
        enter(
            &mut index,
            EXTENSIONS[row].0.value_in(abi),
            EXTENSIONS[row].1,
        );
        row += 1;
    }
    index
}

#[inline]
fn predefined(handle: u32) -> Option<Predefined> {
    let (known, predefined) = Abi::pick(&STANDARD, &MPICH, &OPEN_MPI)[position(handle)];
    predefined.filter(|_| known == handle)
}

impl Type {
    pub fn new(datatype: Datatype) -> Self {
        Self {
            datatype,
            attributes: Attributes::new(),
            hold: Mutex::new(None),
        }
    }

    /// A hold on a derived type's `handle`, for a callback that may get it after `MPI_Type_free`.
    pub fn hold(handle: u32) -> Option<Arc<Hold>> {
        let mut hold = lock(&Self::table().get(handle)?.hold);
        Some(hold.get_or_insert_with(|| Arc::new(Hold(handle))).clone())
    }

    /// Gives up the program's own hold. The handle goes with the last.
    pub fn free(handle: u32) {
        let hold = Self::table()
            .get(handle)
            .and_then(|freed| lock(&freed.hold).take());
        if hold.is_none() {
            Self::table().remove(handle);
        }
    }

    pub fn predefined_handle(predefined: Predefined) -> u32 {
        let mut index = Abi::pick(&STANDARD, &MPICH, &OPEN_MPI).iter();
        index
            .find(|row| row.1 == Some(predefined))
            .expect("every type is in the index")
            .0
    }

    /// The handle of a predefined type, or a new one for a derived type.
    pub fn handle_for(datatype: Datatype) -> Result<u32> {
        if let Some(predefined) = datatype.predefined() {
            return Ok(Self::predefined_handle(predefined));
        }
        match lock(&FORTRAN).iter().find(|(known, _)| *known == datatype) {
            Some((_, handle)) => Ok(*handle),
            None => Ok(Self::table().insert(Self::new(datatype))?.0),
        }
    }

    /// The one handle for Fortran types that were made as `datatype` was.
    pub fn fortran_handle(datatype: Datatype) -> Result<u32> {
        let recipe = datatype.encode();
        let mut made = lock(&FORTRAN);
        if let Some((_, handle)) = made.iter().find(|(known, _)| known.encode() == recipe) {
            return Ok(*handle);
        }
        let (handle, _) = Self::table().insert(Self::new(datatype.clone()))?;
        made.push((datatype, handle));
        Ok(handle)
    }

    pub fn is_fortran(handle: u32) -> bool {
        lock(&FORTRAN).iter().any(|(_, known)| *known == handle)
    }
}

/// MPI-1's `MPI_LB` and `MPI_UB`. Outside a struct type they are empty, but programs ask about them.
fn marker(handle: u32) -> Option<&'static Type> {
    static MARKERS: LazyLock<[Type; 2]> = LazyLock::new(|| {
        ["MPI_LB", "MPI_UB"].map(|name| {
            let empty = Datatype::structure([]).expect("nothing overflows");
            empty.set_name(name);
            Type::new(empty)
        })
    });
    let index = [MPI_LB, MPI_UB].iter().position(|it| it.handle() == handle);
    index
        .filter(|_| Abi::current() != Abi::Standard)
        .map(|index| &MARKERS[index])
}

impl Object for Type {
    kind!(Datatype, "datatype", Type, MPI_DATATYPE_NULL, Type);

    fn predefined(handle: u32) -> Option<&'static Self> {
        static ALL: LazyLock<Vec<Type>> = LazyLock::new(|| {
            Predefined::ALL
                .iter()
                .map(|each| Type::new(each.datatype().clone()))
                .collect()
        });
        let found = predefined(handle).map(|predefined| &ALL[predefined as usize]);
        found.or_else(|| marker(handle))
    }
}

impl HasAttributes for Type {
    fn attributes(&self) -> &Attributes {
        &self.attributes
    }
}

impl Handle<Type> {
    #[inline(always)]
    pub fn predefined(self) -> Option<Predefined> {
        predefined(self.raw)
    }

    /// The datatype, committed or not.
    pub fn datatype(self) -> Result<&'static Datatype> {
        match predefined(self.raw) {
            Some(predefined) => Ok(predefined.datatype()),
            None => Ok(&self.get()?.datatype),
        }
    }

    /// The datatype, if it is ready to describe a buffer.
    #[inline(always)]
    pub fn committed(self) -> Result<&'static Datatype> {
        match predefined(self.raw) {
            Some(predefined) => Ok(predefined.datatype()),
            None => committed_derived(self.raw, self.name),
        }
    }
}

fn committed_derived(raw: u32, name: &'static str) -> Result<&'static Datatype> {
    let datatype = Handle::new(raw, name).datatype()?;
    if !datatype.is_committed() {
        let problem = "is not committed; call MPI_Type_commit first";
        return Err(Failure::argument(ErrorClass::Type, name, problem));
    }
    Ok(datatype)
}
