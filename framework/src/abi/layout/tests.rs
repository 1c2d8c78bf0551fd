//! The rule on small examples, and the present interfaces against those recorded in `abi.txt`.
#![allow(dead_code)]

use std::fmt::Write;
use std::path::PathBuf;

use abi_stable::std_types::RVec;

use super::record::RECORD;
use super::*;
use crate::abi::load::INTERFACES;
use crate::abi::{Growable, Interface, OpenEnd, Padded, Spare};

#[track_caller]
fn conflict<A: StableAbi, B: StableAbi>() -> Option<String> {
    let (a, b) = (Layout::of(A::LAYOUT), Layout::of(B::LAYOUT));
    assert_eq!(a.conflict_with(&b).is_some(), b.conflict_with(&a).is_some());
    a.conflict_with(&b)
}

macro_rules! structs {
    ($($name:ident { $($field:ident: $type:ty),* })*) => {$(
        #[repr(C)]
        #[derive(StableAbi)]
        struct $name { $($field: $type),* }
    )*};
}

macro_rules! growables {
    ($($name:ident { $($field:ident: $type:ty),* })*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, StableAbi, Growable)]
        #[growable(bytes = 32)]
        struct $name { $($field: $type),* }
    )*};
}

#[test]
fn a_field_fits_only_where_the_other_side_writes_zeros() {
    structs! {
        Old { id: u64, flag: bool, spare: Spare<3> }
        New { id: u64, flag: bool, more: u8, spare: Spare<2> }
        Rival { id: u64, flag: bool, other: u8, spare: Spare<2> }
        InPadding { id: u64, flag: bool, spare: Spare<3>, more: u32 }
        Signed { id: i64, flag: bool, spare: Spare<3> }
    }
    assert_eq!(conflict::<Old, New>(), None);
    assert_eq!(conflict::<New, Rival>().unwrap(), "New.more");
    assert_eq!(conflict::<Old, InPadding>().unwrap(), "Old.more");
    assert_eq!(conflict::<Old, Signed>().unwrap(), "Old.id");
    assert_eq!(conflict::<RVec<Old>, RVec<New>>(), None);
    assert!(conflict::<RVec<Old>, RVec<Signed>>().is_some());
    assert!(conflict::<RVec<u8>, RVec<u16>>().is_some());
}

#[test]
fn a_padded_structure_grows_into_its_gaps_and_at_its_end() {
    growables! {
        Inner { tag: u32 }
        Wider { tag: u32, job: u32 }
        Old { inner: Inner, len: u64, flag: bool }
        New { inner: Wider, len: u64, flag: bool, more: u8, last: u64 }
        Swapped { len: u64, inner: Inner, flag: bool }
    }
    assert_eq!(conflict::<Padded<Old>, Padded<New>>(), None);
    assert!(conflict::<Old, New>().is_some());
    assert!(conflict::<Padded<Old>, Padded<Swapped>>().is_some());

    let (inner, len, flag) = (Inner { tag: 1 }, 2, true);
    // SAFETY: the two are compatible, as the first assertion has shown.
    let new: Padded<New> = unsafe { std::mem::transmute(Padded::from(Old { inner, len, flag })) };
    assert_eq!((new.inner.tag, new.len, new.flag), (1, 2, true));
    assert_eq!((new.inner.job, new.more, new.last), (0, 0, 0));
}

#[test]
fn only_a_structure_with_an_open_end_gets_longer() {
    structs! {
        Old { id: u64, end: OpenEnd }
        New { id: u64, more: u64, end: OpenEnd }
        Closed { id: u64 }
    }
    assert_eq!(conflict::<&Old, &New>(), None);
    assert!(conflict::<&Closed, &New>().is_some());
}

#[test]
fn a_function_keeps_its_signature_and_an_enum_its_variants() {
    structs! {
        Takes { call: extern "C" fn(u32, u64) }
        Returns { call: extern "C" fn(u32) -> u64 }
        Narrow { call: extern "C" fn(u32, u32) }
    }
    assert_eq!(conflict::<Takes, Returns>().unwrap(), "Takes.call");
    assert_eq!(conflict::<Takes, Narrow>().unwrap(), "Takes.call");

    #[repr(u8)]
    #[derive(StableAbi)]
    enum Sent {
        Yes,
        Full,
    }
    assert!(conflict::<Sent, crate::btl::Sent>().is_some());
}

/// `abi_stable` panics when a method that the other side lacks has no default.
#[test]
fn every_method_that_an_older_side_may_lack_has_a_default() {
    let mut paths = vec![PathBuf::from(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/src/abi"
    ))];
    let mut traits = 0;
    while let Some(path) = paths.pop() {
        paths.extend(
            path.read_dir()
                .into_iter()
                .flatten()
                .map(|it| it.unwrap().path()),
        );
        let source = std::fs::read_to_string(&path).unwrap_or_default();
        for rest in source.split("\n    #[sabi(last_prefix_field)]").skip(1) {
            let body = rest.split("\n}\n").next().unwrap();
            for method in body.split("\n    fn ").skip(2) {
                assert!(method.contains('{'), "{}: {method}", path.display());
            }
            traits += 1;
        }
    }
    assert!(traits >= 7);
}

/// All frameworks in one layout, whose first type has a member for each.
fn present() -> Layout {
    let mut layout = Layout::default();
    layout.types.push(Type::default());
    for known in INTERFACES {
        let types = vec![layout.add(known.exports)];
        let (name, place) = (known.framework.to_owned(), 0..1);
        layout.types[0].members.push(Member { name, place, types });
    }
    (layout.types[0].name, layout.types[0].is_ours) = ("frameworks".to_owned(), true);
    layout
}

/// A type's name in the record. Primes count the types of the same name.
fn label(layout: &Layout, index: usize) -> String {
    let name = layout.types[index].name.as_str();
    let earlier = layout.types[..index].iter().filter(|it| it.name == name);
    match earlier.count() {
        0 => name.to_owned(),
        count => format!("{name}'{count}"),
    }
}

fn to_text(layout: &Layout) -> String {
    let mut text = format!(
        "# ABI {}, as abi::layout's tests write it.\n",
        crate::abi::VERSION
    );
    for (index, one) in layout.types.iter().enumerate() {
        let kind = if one.is_ours { "ours" } else { "type" };
        let (size, align) = (one.size, one.align);
        writeln!(text, "{kind} {} {size} {align}", label(layout, index)).unwrap();
        for Member { name, place, types } in &one.members {
            let types: String = types
                .iter()
                .map(|&it| format!(" {}", label(layout, it)))
                .collect();
            writeln!(text, "  {place:?} {name}{types}").unwrap();
        }
        one.room
            .iter()
            .for_each(|room| writeln!(text, "  {room:?}").unwrap());
    }
    text
}

/// A member that has gone passes for an older version's lack of it, so the record must also be
/// whole: `MICA_UPDATE=1` rewrites it, once the interfaces have only grown.
#[test]
fn the_interfaces_have_only_grown_since_they_were_recorded() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/abi.txt");
    let (present, recorded) = (present(), std::fs::read_to_string(path).unwrap_or_default());
    let text = to_text(&present);
    if recorded.lines().next() == text.lines().next() {
        let mut old = Layout::parse(&recorded).unwrap();
        // Without room on the new side, all that was recorded must still be there.
        let mut new = Layout::parse(&text).unwrap();
        new.types.iter_mut().for_each(|one| one.room.clear());
        old.types[0].room.push(0..1);
        assert_eq!(old.conflict_with(&new), None, "this breaks every plugin");
    }
    if std::env::var_os("MICA_UPDATE").is_some() {
        return std::fs::write(path, text).unwrap();
    }
    assert!(
        recorded == text,
        "run this test with MICA_UPDATE=1 to record what is new"
    );
}

#[test]
fn a_record_stands_for_the_types_on_either_side() {
    let recorded = Description::record(RECORD);
    for known in INTERFACES {
        let (framework, real) = (known.framework, Description::Types(known.exports));
        assert_eq!(recorded.conflict_with(real, framework), None);
        assert_eq!(real.conflict_with(recorded, framework), None);
    }
    let other = Description::Types(<crate::abi::av::Entry as Interface>::EXPORTS);
    assert!(recorded.conflict_with(other, "btl").is_some());
}

#[test]
fn records_that_differ_are_compared_by_the_rule() {
    let conflict = |old: &str, new: &str| {
        assert!(RECORD.contains(old));
        let ours = Description::record(RECORD);
        let theirs = Description::record(RECORD.replacen(old, new, 1).leak());
        let place = ours.conflict_with(theirs, "btl");
        assert_eq!(place, theirs.conflict_with(ours, "btl"));
        place
    };
    assert_eq!(
        conflict("  32..64\n", "  32..33 novel u8\n  33..64\n"),
        None
    );
    let signed = conflict("job.name u64", "job.name i64");
    assert_eq!(signed.unwrap(), "Host.job.name");
    for (old, new) in [
        (" btl Exports", " other Exports"),
        ("name u64", "name absent"),
        (RECORD, ""),
    ] {
        assert_eq!(conflict(old, new).unwrap(), "abi.txt");
    }
}
