//! The sequence of basic elements in a datatype, whatever their places (MPI 5.0, section 5.1.11).

use super::{Constructor, Datatype, Predefined};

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

    /// How many basic elements fill the first `bytes` packed bytes of an array of this type, unless
    /// those end within an element.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        if self.size == 0 {
            return (bytes == 0).then_some(0);
        }
        let mut elements = bytes / self.size * self.typemap().elements;
        let mut rest = bytes % self.size;
        for (count, member) in self.members() {
            let taken = rest.min(count * member.size);
            if taken > 0 {
                elements += member.elements_in(taken)?;
                rest -= taken;
            }
        }
        (rest == 0).then_some(elements)
    }

    /// The packed size of the first `elements` basic elements of an array of this type.
    pub fn size_of_elements(&self, elements: usize) -> usize {
        let each = self.typemap().elements;
        if each == 0 || elements == 0 {
            return 0;
        }
        let mut bytes = (elements / each).saturating_mul(self.size);
        let mut rest = elements % each;
        for (count, member) in self.members() {
            let taken = rest.min(count * member.typemap().elements);
            bytes = bytes.saturating_add(member.size_of_elements(taken));
            rest -= taken;
        }
        bytes
    }

    /// Calls `visit` with each run of one basic type in `count` items, and its length.
    pub(crate) fn for_each_basic(&self, count: usize, visit: &mut impl FnMut(Predefined, usize)) {
        match self
            .element()
            .filter(|element| element.pair_members().is_none())
        {
            Some(basic) => visit(basic, count * (self.size / basic.datatype().size)),
            None => {
                let members = self.members();
                for _ in 0..count {
                    members
                        .iter()
                        .for_each(|(count, member)| member.for_each_basic(*count, visit));
                }
            }
        }
    }
}
