//! Compares the types that a host and a plugin were built with.
//!
//! `abi_stable` describes the types, but its own comparison does not serve: it refuses a type from
//! another 0.x version of this crate, an implementation with fewer methods than the caller knows,
//! and a structure that has put a field in reserved bytes. This one is symmetric, and has one rule:
//! each member of either side is the same on the other, or lies in room that the other has left.

mod record;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use abi_stable::StableAbi;
use abi_stable::std_types::UTypeId;
use abi_stable::type_layout::{ReprAttr, TLData, TLField, TLFields, TypeLayout};

pub(crate) use record::Description;
pub use record::is_record;

/// Every type that can be reached from one.
#[derive(Default)]
struct Layout {
    /// The index of that one.
    root: usize,
    types: Vec<Type>,
    known: HashMap<(UTypeId, &'static str), usize>,
}

#[derive(Default)]
struct Type {
    name: String,
    /// Declared in this crate, where it may be renamed or moved.
    is_ours: bool,
    /// In bytes, or 0 with an open end. For a vtable, the methods that every version has.
    size: usize,
    align: usize,
    members: Vec<Member>,
    /// Where another version may have members that this one lacks.
    room: Vec<Range<usize>>,
}

/// A field, a method or a variant.
struct Member {
    name: String,
    /// A field's bytes; for the others, their position.
    place: Range<usize>,
    /// Indices in [`Layout::types`]: its type, or its parameters' and its result's.
    types: Vec<usize>,
}

impl Layout {
    fn of(root: &'static TypeLayout) -> Self {
        let mut layout = Self::default();
        layout.add(root);
        layout
    }

    /// The first place, such as `Caps.latency`, at which the two cannot work together.
    fn conflict_with(&self, other: &Self) -> Option<String> {
        let mut queue = vec![(self.root, other.root, String::new())];
        let mut seen = HashSet::new();
        while let Some((left, right, within)) = queue.pop() {
            let (left, right) = (&self.types[left], &other.types[right]);
            let place = |member: Option<&Member>| match member {
                Some(member) if left.is_ours => format!("{}.{}", left.name, member.name),
                None if left.is_ours => left.name.clone(),
                _ => within.clone(),
            };
            if let Some(member) = left.misfit(right).or_else(|| right.misfit(left)) {
                return Some(place(Some(member)));
            }
            let is_alike = (left.is_ours && right.is_ours) || left.name == right.name;
            if !is_alike || (left.size, left.align) != (right.size, right.align) {
                return Some(place(None));
            }
            for member in &left.members {
                let theirs = right.counterpart(member).map_or(&[][..], |it| &it.types);
                let pairs = member.types.iter().zip(theirs);
                let unseen = pairs.filter(|&pair| seen.insert(pair));
                queue.extend(unseen.map(|(&left, &right)| (left, right, place(Some(member)))));
            }
        }
        None
    }

    fn add(&mut self, layout: &'static TypeLayout) -> usize {
        let index = self.types.len();
        let key = (layout.get_utypeid(), layout.name());
        let known = *self.known.entry(key).or_insert(index);
        if known == index {
            // Types refer to each other in circles, so it has its index before it has its members.
            self.types.push(Type::default());
            self.types[index] = self.describe(layout);
        }
        known
    }

    fn describe(&mut self, layout: &'static TypeLayout) -> Type {
        let mut described = Type {
            name: layout.name().to_owned(),
            is_ours: is_ours(layout),
            size: layout.size(),
            align: layout.alignment(),
            ..Type::default()
        };
        let mut push = |name: &str, types| {
            let (name, position) = (name.to_owned(), described.members.len());
            let place = position..position + 1;
            described.members.push(Member { name, place, types });
        };
        match layout.data() {
            // The ABI number fixes the types of `abi_stable` and `std`, but not what they hold.
            _ if !is_ours(layout) => push("holds", self.held_by(layout)),
            TLData::PrefixType(vtable) => {
                for method in vtable.fields {
                    push(method.name(), self.types_of(&method));
                }
                described.size = vtable.first_suffix_field.into();
                described.room.push(vtable.fields.len()..usize::MAX);
            }
            TLData::Enum(variants) => {
                let mut fields = variants.fields.iter();
                for (name, &count) in variants.variant_names_iter().zip(&*variants.field_count) {
                    let own = fields.by_ref().take(count.into());
                    push(name, own.flat_map(|it| self.types_of(&it)).collect());
                }
            }
            _ => self.flatten(layout, 0, "", &mut described),
        }
        described
    }

    /// Adds the fields of a structure at `start`, and those of the structures inside it.
    fn flatten(&mut self, layout: &'static TypeLayout, start: usize, path: &str, into: &mut Type) {
        match (layout.name(), layout.data()) {
            ("Spare", _) => into.room.push(start..start + layout.size()),
            ("OpenEnd", _) => {
                into.size = 0;
                into.room.push(start..usize::MAX);
            }
            ("Padded", TLData::Union { fields }) => {
                let value = fields.get(0).map_or(<()>::LAYOUT, |field| field.layout());
                if path.is_empty() {
                    into.name = value.name().to_owned();
                }
                let taken = value
                    .get_fields()
                    .into_iter()
                    .flat_map(|it| placed(it, start));
                let end = start + layout.size();
                let mut free = start;
                for place in taken
                    .map(|(_, place)| place)
                    .chain(std::iter::once(end..end))
                {
                    into.room
                        .extend((free < place.start).then_some(free..place.start));
                    free = place.end;
                }
                self.flatten(value, start, path, into);
            }
            (_, TLData::Struct { fields } | TLData::Union { fields }) => {
                for (field, place) in placed(fields, start) {
                    let (inner, name) = (field.layout(), format!("{path}{}", field.name()));
                    if is_structure(inner) {
                        self.flatten(inner, place.start, &(name + "."), into);
                    } else {
                        let types = self.types_of(&field);
                        into.members.push(Member { name, place, types });
                    }
                }
            }
            _ => {}
        }
    }

    fn types_of(&mut self, field: &TLField) -> Vec<usize> {
        let mut types = Vec::new();
        if !field.is_function() {
            types.push(self.add(field.layout()));
        }
        for function in field.function_range() {
            let result = function.return_type_layout();
            let result = result.map_or(<()>::LAYOUT, |layout| layout());
            let all = function
                .param_type_layouts
                .iter()
                .map(|it| it())
                .chain([result]);
            types.extend(all.map(|layout| self.add(layout)));
        }
        types
    }

    /// Our types and the numbers in a container. `abi_stable`'s list of a type's parameters lacks
    /// the last, so they are found through its fields.
    fn held_by(&mut self, container: &'static TypeLayout) -> Vec<usize> {
        let mut held = Vec::new();
        for inner in parts(container) {
            let is_number = inner.repr_attr() == ReprAttr::Primitive && parts(inner).count() == 0;
            match is_ours(inner) || is_number || inner.name() == "array" {
                true => held.push(self.add(inner)),
                false => held.extend(self.held_by(inner)),
            }
        }
        held
    }
}

impl Type {
    fn counterpart(&self, member: &Member) -> Option<&Member> {
        self.members.iter().find(|own| {
            (&own.place, own.types.len(), &own.name)
                == (&member.place, member.types.len(), &member.name)
        })
    }

    /// A member that `other` neither has nor leaves room for.
    fn misfit(&self, other: &Self) -> Option<&Member> {
        self.members.iter().find(|member| {
            let Range { start, end } = member.place;
            let holds_it = |room: &Range<usize>| room.start <= start && end <= room.end;
            other.counterpart(member).is_none() && !other.room.iter().any(holds_it)
        })
    }
}

fn is_ours(layout: &TypeLayout) -> bool {
    layout.package() == env!("CARGO_PKG_NAME")
}

fn is_structure(layout: &TypeLayout) -> bool {
    let has_fields = matches!(layout.data(), TLData::Struct { .. } | TLData::Union { .. });
    has_fields && is_ours(layout) && layout.repr_attr() == ReprAttr::C
}

/// The types of what a type holds or points to.
fn parts(layout: &TypeLayout) -> impl Iterator<Item = &'static TypeLayout> {
    let fields = layout.get_fields().into_iter().flatten();
    fields.chain(layout.phantom_fields()).map(|it| it.layout())
}

/// Each field with its bytes, as C lays them out from `start`.
fn placed(fields: TLFields, start: usize) -> impl Iterator<Item = (TLField, Range<usize>)> {
    fields.iter().scan(start, |end, field| {
        let offset = end.next_multiple_of(field.layout().alignment());
        *end = offset + field.layout().size();
        Some((field, offset..*end))
    })
}
