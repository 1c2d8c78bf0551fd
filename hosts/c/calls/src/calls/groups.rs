//! Groups (MPI 5.0, section 7.3).

use mica::Group;
use mica::group::{RankRange, Relation};

use crate::arguments::{Handle, HandlePtr, Int, IntPtr, rank_to_c};
use crate::constants::{
    MPI_CONGRUENT, MPI_GROUP_EMPTY, MPI_IDENT, MPI_SIMILAR, MPI_UNDEFINED, MPI_UNEQUAL,
};
use crate::failure::Result;
use crate::process;

/// Stores a handle for `group`. An empty one is always `MPI_GROUP_EMPTY`.
pub fn return_group(group: Group, result: HandlePtr<Group>) -> Result {
    if group.size() == 0 {
        result.set(MPI_GROUP_EMPTY.handle())
    } else {
        result.create(group)
    }
}

pub fn return_relation(relation: Relation, result: IntPtr) -> Result {
    let constant = match relation {
        Relation::Identical => MPI_IDENT,
        Relation::Congruent => MPI_CONGRUENT,
        Relation::Similar => MPI_SIMILAR,
        Relation::Unequal => MPI_UNEQUAL,
    };
    result.set(constant.get())
}

pub fn group_size(group: Handle<Group>, size: IntPtr) -> Result {
    size.set(group.get()?.size())
}

pub fn group_rank(group: Handle<Group>, rank: IntPtr) -> Result {
    let own = process::universe()?.world().rank() as u32;
    rank.set_or_undefined(group.get()?.rank_of(own).map(i64::from))
}

pub fn group_translate_ranks(
    from: Handle<Group>,
    n: Int,
    ranks: IntPtr,
    to: Handle<Group>,
    results: IntPtr,
) -> Result {
    let (from, to) = (from.get()?, to.get()?);
    for index in 0..n.length()? {
        let rank = from.translate(ranks.at(index)?.peer(from.size())?, to)?;
        results.set_at(index, rank.map_or(MPI_UNDEFINED.int(), rank_to_c).into())?;
    }
    Ok(())
}

pub fn group_compare(first: Handle<Group>, second: Handle<Group>, result: IntPtr) -> Result {
    return_relation(first.get()?.compare(second.get()?), result)
}

pub fn group_union(first: Handle<Group>, second: Handle<Group>, new: HandlePtr<Group>) -> Result {
    return_group(first.get()?.union(second.get()?), new)
}

pub fn group_intersection(
    first: Handle<Group>,
    second: Handle<Group>,
    new: HandlePtr<Group>,
) -> Result {
    return_group(first.get()?.intersection(second.get()?), new)
}

pub fn group_difference(
    first: Handle<Group>,
    second: Handle<Group>,
    new: HandlePtr<Group>,
) -> Result {
    return_group(first.get()?.difference(second.get()?), new)
}

pub fn group_incl(group: Handle<Group>, n: Int, ranks: IntPtr, new: HandlePtr<Group>) -> Result {
    return_group(group.get()?.include(&ranks.ints(n.length()?)?)?, new)
}

pub fn group_excl(group: Handle<Group>, n: Int, ranks: IntPtr, new: HandlePtr<Group>) -> Result {
    return_group(group.get()?.exclude(&ranks.ints(n.length()?)?)?, new)
}

fn read_ranges(n: Int, ranges: IntPtr) -> Result<Vec<RankRange>> {
    (0..n.length()?).map(|index| ranges.0.read(index)).collect()
}

pub fn group_range_incl(
    group: Handle<Group>,
    n: Int,
    ranges: IntPtr,
    new: HandlePtr<Group>,
) -> Result {
    return_group(group.get()?.include_ranges(&read_ranges(n, ranges)?)?, new)
}

pub fn group_range_excl(
    group: Handle<Group>,
    n: Int,
    ranges: IntPtr,
    new: HandlePtr<Group>,
) -> Result {
    return_group(group.get()?.exclude_ranges(&read_ranges(n, ranges)?)?, new)
}

pub fn group_free(group: HandlePtr<Group>) -> Result {
    // Constructors return it, so programs free it.
    if group.handle()?.raw == MPI_GROUP_EMPTY.handle() {
        group.set_null()
    } else {
        group.free()
    }
}
