//! Committing, freeing and asking about datatypes (MPI 5.0, sections 5.1.5 to 5.1.13).

use mica::datatype::{Category, Combiner, Contents};
use mica::{ErrorClass, Predefined};

use super::attributes;
use super::type_constructors::{DISTRIBUTIONS, ORDERS};
use crate::Constant;
use crate::arguments::{Address, Handle, HandlePtr, Int, IntPtr};
use crate::constants::*;
use crate::failure::{Failure, Result};
use crate::objects::Type;

const COMBINERS: [(Constant, Combiner); 16] = [
    (MPI_COMBINER_NAMED, Combiner::Named),
    (MPI_COMBINER_DUP, Combiner::Dup),
    (MPI_COMBINER_CONTIGUOUS, Combiner::Contiguous),
    (MPI_COMBINER_VECTOR, Combiner::Vector),
    (MPI_COMBINER_HVECTOR, Combiner::Hvector),
    (MPI_COMBINER_INDEXED, Combiner::Indexed),
    (MPI_COMBINER_HINDEXED, Combiner::Hindexed),
    (MPI_COMBINER_INDEXED_BLOCK, Combiner::IndexedBlock),
    (MPI_COMBINER_HINDEXED_BLOCK, Combiner::HindexedBlock),
    (MPI_COMBINER_STRUCT, Combiner::Struct),
    (MPI_COMBINER_SUBARRAY, Combiner::Subarray),
    (MPI_COMBINER_DARRAY, Combiner::Darray),
    (MPI_COMBINER_F90_INTEGER, Combiner::F90Integer),
    (MPI_COMBINER_F90_REAL, Combiner::F90Real),
    (MPI_COMBINER_F90_COMPLEX, Combiner::F90Complex),
    (MPI_COMBINER_RESIZED, Combiner::Resized),
];

pub fn type_commit(datatype: HandlePtr<Type>) -> Result {
    datatype.handle()?.datatype()?.commit();
    Ok(())
}

pub fn type_free(datatype: HandlePtr<Type>) -> Result {
    let handle = datatype.handle()?;
    handle.freeable()?;
    if Type::is_fortran(handle.raw) {
        let problem = "came from MPI_Type_create_f90_* and cannot be freed";
        return Err(Failure::argument(ErrorClass::Type, handle.name, problem));
    }
    attributes::clear(handle)?;
    Type::free(handle.raw);
    datatype.set_null()
}

pub fn type_size(datatype: Handle<Type>, size: IntPtr) -> Result {
    size.set_or_undefined(Some(datatype.datatype()?.size() as i64))
}

pub fn type_get_extent(datatype: Handle<Type>, lb: IntPtr, extent: IntPtr) -> Result {
    type_lb(datatype, lb)?;
    type_extent(datatype, extent)
}

pub fn type_get_true_extent(datatype: Handle<Type>, lb: IntPtr, extent: IntPtr) -> Result {
    let datatype = datatype.datatype()?;
    lb.set(datatype.true_lower_bound() as i64)?;
    extent.set(datatype.true_extent() as i64)
}

pub fn type_extent(datatype: Handle<Type>, extent: IntPtr) -> Result {
    extent.set(datatype.datatype()?.extent() as i64)
}

pub fn type_lb(datatype: Handle<Type>, lb: IntPtr) -> Result {
    lb.set(datatype.datatype()?.lower_bound() as i64)
}

pub fn type_ub(datatype: Handle<Type>, ub: IntPtr) -> Result {
    let datatype = datatype.datatype()?;
    ub.set((datatype.lower_bound() + datatype.extent()) as i64)
}

fn code_of<T: PartialEq>(codes: &[(Constant, T)], meaning: T) -> i32 {
    codes
        .iter()
        .find(|(_, known)| *known == meaning)
        .expect("the list is complete")
        .0
        .int()
}

fn contents(datatype: Handle<Type>) -> Result<Contents> {
    Ok(datatype.datatype()?.contents(
        |order| code_of(&ORDERS, order),
        |distribution| code_of(&DISTRIBUTIONS, distribution),
        MPI_DISTRIBUTE_DFLT_DARG.int(),
    ))
}

/// The contents, for the functions that have no place for large counts.
fn small_contents(datatype: Handle<Type>) -> Result<Contents> {
    let contents = contents(datatype)?;
    if !contents.large_counts.is_empty() {
        let problem = "was made by a large-count constructor; call this function's _c form";
        return Err(Failure::argument(ErrorClass::Type, datatype.name, problem));
    }
    Ok(contents)
}

fn return_envelope(
    contents: &Contents,
    integers: IntPtr,
    addresses: IntPtr,
    datatypes: IntPtr,
    combiner: IntPtr,
) -> Result {
    integers.set(contents.integers.len() as i64)?;
    addresses.set(contents.addresses.len() as i64)?;
    datatypes.set(contents.datatypes.len() as i64)?;
    combiner.set(code_of(&COMBINERS, contents.combiner))
}

pub fn type_get_envelope(
    datatype: Handle<Type>,
    integers: IntPtr,
    addresses: IntPtr,
    datatypes: IntPtr,
    combiner: IntPtr,
) -> Result {
    return_envelope(
        &small_contents(datatype)?,
        integers,
        addresses,
        datatypes,
        combiner,
    )
}

pub fn type_get_envelope_c(
    datatype: Handle<Type>,
    integers: IntPtr,
    addresses: IntPtr,
    large_counts: IntPtr,
    datatypes: IntPtr,
    combiner: IntPtr,
) -> Result {
    let contents = contents(datatype)?;
    large_counts.set(contents.large_counts.len() as i64)?;
    return_envelope(&contents, integers, addresses, datatypes, combiner)
}

fn check_room(capacity: Int, needed: usize) -> Result {
    if capacity.length()? < needed {
        return Err(capacity.invalid(ErrorClass::Arg, &format!("the datatype has {needed}")));
    }
    Ok(())
}

fn return_contents(
    contents: Contents,
    capacities: [Int; 3],
    integers: IntPtr,
    addresses: IntPtr,
    datatypes: HandlePtr<Type>,
) -> Result {
    if contents.combiner == Combiner::Named {
        return Err(Failure::new(
            ErrorClass::Type,
            "datatype is predefined and has no contents",
        ));
    }
    let [max_integers, max_addresses, max_datatypes] = capacities;
    check_room(max_integers, contents.integers.len())?;
    check_room(max_addresses, contents.addresses.len())?;
    check_room(max_datatypes, contents.datatypes.len())?;
    integers.fill(max_integers, contents.integers.into_iter().map(i64::from))?;
    addresses.fill(
        max_addresses,
        contents.addresses.into_iter().map(|address| address as i64),
    )?;
    let mut parts = contents.datatypes.into_iter().enumerate();
    parts.try_for_each(|(index, part)| datatypes.set_at(index, Type::handle_for(part)?))
}

pub fn type_get_contents(
    datatype: Handle<Type>,
    max_integers: Int,
    max_addresses: Int,
    max_datatypes: Int,
    integers: IntPtr,
    addresses: IntPtr,
    datatypes: HandlePtr<Type>,
) -> Result {
    let capacities = [max_integers, max_addresses, max_datatypes];
    return_contents(
        small_contents(datatype)?,
        capacities,
        integers,
        addresses,
        datatypes,
    )
}

pub fn type_get_contents_c(
    datatype: Handle<Type>,
    max_integers: Int,
    max_addresses: Int,
    max_large_counts: Int,
    max_datatypes: Int,
    integers: IntPtr,
    addresses: IntPtr,
    large_counts: IntPtr,
    datatypes: HandlePtr<Type>,
) -> Result {
    let contents = contents(datatype)?;
    check_room(max_large_counts, contents.large_counts.len())?;
    large_counts.fill(max_large_counts, contents.large_counts.iter().copied())?;
    let capacities = [max_integers, max_addresses, max_datatypes];
    return_contents(contents, capacities, integers, addresses, datatypes)
}

pub fn type_set_name(datatype: Handle<Type>, name: Address) -> Result {
    datatype.datatype()?.set_name(&name.text()?);
    Ok(())
}

pub fn type_get_name(datatype: Handle<Type>, name: Address, length: IntPtr) -> Result {
    let text = if datatype.is_null() {
        "MPI_DATATYPE_NULL".to_owned()
    } else {
        datatype.datatype()?.name()
    };
    name.return_text(&text, MPI_MAX_OBJECT_NAME, length)
}

pub fn type_match_size(class: Int, size: Int, datatype: HandlePtr<Type>) -> Result {
    let classes = [
        (MPI_TYPECLASS_INTEGER, Category::FortranInteger),
        (MPI_TYPECLASS_REAL, Category::Float),
        (MPI_TYPECLASS_COMPLEX, Category::Complex),
    ];
    let category = class.choice(&classes, ErrorClass::Arg, "must be one of MPI_TYPECLASS_*")?;
    match Predefined::with_size(category, size.length()?) {
        Some(found) => datatype.set(Type::predefined_handle(found)),
        None => Err(size.invalid(ErrorClass::Arg, "no type of that class has that size")),
    }
}

pub fn type_get_value_index(
    value: Handle<Type>,
    index: Handle<Type>,
    pair: HandlePtr<Type>,
) -> Result {
    let members = value
        .datatype()?
        .predefined()
        .zip(index.datatype()?.predefined());
    match members.and_then(|(value, index)| Predefined::pair_of(value, index)) {
        Some(found) => pair.set(Type::predefined_handle(found)),
        None => pair.set_null(),
    }
}

pub fn get_address(location: Address, address: IntPtr) -> Result {
    address.set(location.raw().expose_provenance() as i64)
}

pub fn aint_add(base: Int, displacement: Int) -> i64 {
    base.value.wrapping_add(displacement.value)
}

pub fn aint_diff(first: Int, second: Int) -> i64 {
    first.value.wrapping_sub(second.value)
}
