//! The sequence of basic elements in a datatype, whatever their places (MPI 5.0, section 5.1.11).

use super::{Constructor, Datatype, Predefined};
use crate::Status;

impl Datatype {
    /// The runs of other types that one item consists of, in order; none for a basic type.
    fn members(&self) -> Vec<(usize, &Datatype)> {
        let mut members = match self.constructor() {
            Some(Constructor::Structure { fields }) => {
                fields.iter().map(|(count, _, old)| (*count, old)).collect()
            }
            Some(other) => {
                let old = other
                    .old()
                    .or(other.fortran_kind().map(Predefined::datatype));
                Vec::from_iter(old.map(|old| (self.size.checked_div(old.size).unwrap_or(0), old)))
            }
            None => match self.predefined().and_then(Predefined::pair_members) {
                Some((value, index)) => vec![(1, value.datatype()), (1, index.datatype())],
                None => Vec::new(),
            },
        };
        members.retain(|(count, old)| count * old.size > 0);
        members
    }

    /// Takes `amount` from the start of an array of this type, in the units that `measure` gives one
    /// item. Returns the `other` measure of what that covers whole, and the units left within an element.
    fn convert(
        &self,
        mut amount: usize,
        measure: fn(&Self) -> usize,
        other: fn(&Self) -> usize,
    ) -> (usize, usize) {
        let (mut members, mut converted) = (vec![(usize::MAX, self)].into_iter(), 0usize);
        while amount > 0
            && let Some((count, member)) = members.next()
        {
            let whole = amount.checked_div(measure(member)).unwrap_or(0).min(count);
            converted = converted.saturating_add(whole.saturating_mul(other(member)));
            amount -= whole * measure(member);
            if whole < count {
                members = member.members().into_iter();
            }
        }
        (converted, amount)
    }

    /// How many basic elements fill the first `bytes` packed bytes of an array of this type, unless
    /// those end within an element.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        let (elements, rest) = self.convert(bytes, Self::size, |it| it.typemap().elements);
        (rest == 0).then_some(elements)
    }

    /// The packed size of the first `elements` basic elements of an array of this type.
    pub fn size_of_elements(&self, elements: usize) -> usize {
        self.convert(elements, |it| it.typemap().elements, Self::size)
            .0
    }

    /// Calls `visit` with each run of one basic type in `count` items, and its length.
    #[doc(hidden)]
    pub fn for_each_basic(&self, count: usize, visit: &mut impl FnMut(Predefined, usize)) {
        let mut stack = vec![(count, self)];
        while let Some((count, datatype)) = stack.pop() {
            match datatype.element().filter(|it| it.pair_members().is_none()) {
                Some(basic) => visit(basic, count * (datatype.size / basic.datatype().size)),
                None if count == 0 || datatype.size == 0 => {}
                None => {
                    stack.push((count - 1, datatype));
                    stack.extend(datatype.members().into_iter().rev());
                }
            }
        }
    }
}

impl Status {
    /// How many items of `datatype` the message holds, if that is a whole number.
    pub fn count(&self, datatype: &Datatype) -> Option<usize> {
        match datatype.size() {
            0 => (self.bytes == 0).then_some(0),
            size => self.bytes.is_multiple_of(size).then(|| self.bytes / size),
        }
    }

    /// How many basic elements the message holds when read as `datatype`, unless it ends within one.
    pub fn elements(&self, datatype: &Datatype) -> Option<usize> {
        datatype.elements_in(self.bytes)
    }
}
