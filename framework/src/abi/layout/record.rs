//! `abi.txt`, the layout as text, and the choice between it and `abi_stable`'s own description.
//!
//! That description is full of pointers, which the dynamic linker writes in every process: half a
//! megabyte for a host. The record is read-only bytes, and nobody reads two that are equal. But only
//! a test keeps it true, so a plugin that is built elsewhere carries the real types.

use std::collections::HashMap;

use abi_stable::std_types::RStr;
use abi_stable::type_layout::TypeLayout;

use super::{Layout, Member, Type};

pub(super) const RECORD: &str = include_str!("../../../abi.txt");

/// What one side says of the types that cross for a framework.
// This is part of `Component`, so only a new ABI number may change it.
#[repr(C, u8)]
#[derive(Clone, Copy)]
pub(crate) enum Description {
    Types(&'static TypeLayout),
    Record { digest: u64, text: RStr<'static> },
}

impl Description {
    const RECORDED: Self = Self::record(RECORD);

    /// This build's. Call it in a constant, so that `exports` is linked only if it is chosen.
    pub const fn of(exports: &'static TypeLayout) -> Self {
        match cfg!(feature = "recorded-abi") {
            true => Self::RECORDED,
            false => Self::Types(exports),
        }
    }

    pub(super) const fn record(text: &'static str) -> Self {
        // FNV-1a.
        let (mut digest, mut bytes) = (0xcbf2_9ce4_8422_2325_u64, text.as_bytes());
        while let [first, rest @ ..] = bytes {
            (digest, bytes) = ((digest ^ *first as u64).wrapping_mul(0x100_0000_01b3), rest);
        }
        let text = RStr::from_str(text);
        Self::Record { digest, text }
    }

    /// The first place, such as `Caps.latency`, at which the two cannot work together.
    pub fn conflict_with(self, other: Self, framework: &str) -> Option<String> {
        if let (Self::Record { digest, .. }, Self::Record { digest: theirs, .. }) = (self, other)
            && digest == theirs
        {
            return None;
        }
        match (self.layout(framework), other.layout(framework)) {
            (Some(ours), Some(theirs)) => ours.conflict_with(&theirs),
            _ => Some("abi.txt".to_owned()),
        }
    }

    fn layout(self, framework: &str) -> Option<Layout> {
        match self {
            Self::Types(exports) => Some(Layout::of(exports)),
            Self::Record { text, .. } => {
                let mut layout = Layout::parse(text.as_str())?;
                let mut frameworks = layout.types[0].members.iter();
                layout.root = *frameworks.find(|it| it.name == framework)?.types.first()?;
                Some(layout)
            }
        }
    }
}

impl Layout {
    /// Reads a record. Its first type has a member for each framework.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let lines = || text.lines().skip(1);
        let heads = lines().filter(|line| !line.starts_with(' '));
        let labels = heads.map(|line| line.split_whitespace().nth(1));
        let indices: HashMap<_, _> = labels.zip(0..).collect();
        let mut layout = Self::default();
        for line in lines() {
            let mut words = line.split_whitespace();
            if !line.starts_with(' ') {
                layout.types.push(Type {
                    is_ours: words.next()? == "ours",
                    name: words.next()?.split('\'').next()?.to_owned(),
                    size: words.next()?.parse().ok()?,
                    align: words.next()?.parse().ok()?,
                    ..Type::default()
                });
                continue;
            }
            let (start, end) = words.next()?.split_once("..")?;
            let place = start.parse().ok()?..end.parse().ok()?;
            let last = layout.types.last_mut()?;
            match words.next() {
                None => last.room.push(place),
                Some(name) => last.members.push(Member {
                    name: name.to_owned(),
                    place,
                    types: (words.map(|label| indices.get(&Some(label)).copied()))
                        .collect::<Option<_>>()?,
                }),
            }
        }
        (!layout.types.is_empty()).then_some(layout)
    }
}

/// Whether `text` reads as a record and agrees with itself. This is the fuzzer's entry.
#[doc(hidden)]
pub fn is_record(text: &str) -> bool {
    Layout::parse(text).is_some_and(|layout| layout.conflict_with(&layout).is_none())
}
