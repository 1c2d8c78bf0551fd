//! What handles stand for: objects of the Rust API, with what only C attaches to them.

mod callback;
mod comm;
mod datatype;
pub mod errhandler;
mod file;
pub mod freed;
mod info;
mod keyval;
mod op;
mod request;
mod table;
mod window;

use std::cell::Cell;

use mica::{ErrorClass, Group, raw};

pub use callback::Callback;
pub use comm::Comm;
pub use datatype::Type;
pub use errhandler::Errhandler;
pub use file::{File, Split};
pub use info::Info;
pub use keyval::{HasAttributes, Key, KeyCallbacks};
pub use op::Op;
pub use request::{Request, Task};
use table::Table;
pub use window::Win;

use crate::Constant;
use crate::constants::{MPI_GROUP_EMPTY, MPI_GROUP_NULL, MPI_MESSAGE_NULL};

/// Tells the handles of one kind of object from another's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tag {
    Comm,
    Datatype,
    Errhandler,
    File,
    Group,
    Info,
    Key,
    Message,
    Op,
    Request,
    Win,
}

/// A kind of object.
pub struct Kind {
    pub tag: Tag,
    pub noun: &'static str,
    /// The error for a bad handle.
    pub class: ErrorClass,
    pub null: Constant,
}

/// Something that a program knows by handle.
pub trait Object: Sized + 'static {
    const KIND: &'static Kind;
    /// Whether its table goes without a lock below `MPI_THREAD_MULTIPLE`.
    const ON_MESSAGE_PATH: bool = false;

    /// The objects that the program has made.
    fn table() -> &'static Table<Self>;

    /// The object of a predefined handle.
    fn predefined(_handle: u32) -> Option<&'static Self> {
        None
    }

    #[inline]
    fn find(handle: u32) -> Option<&'static Self> {
        Self::predefined(handle).or_else(|| Self::table().get(handle))
    }
}

/// The items of an [`Object`] impl that differ only in name and value.
macro_rules! kind {
    ($tag:ident, $noun:literal, $class:ident, $null:expr, $object:ty) => {
        const KIND: &'static $crate::objects::Kind = &$crate::objects::Kind {
            tag: $crate::objects::Tag::$tag,
            noun: $noun,
            class: mica::ErrorClass::$class,
            null: $null,
        };

        #[inline]
        fn table() -> &'static $crate::objects::Table<Self> {
            static TABLE: $crate::objects::Table<$object> = $crate::objects::Table::new();
            &TABLE
        }
    };
}
use kind;

impl Object for Group {
    kind!(Group, "group", Group, MPI_GROUP_NULL, Group);

    fn predefined(handle: u32) -> Option<&'static Self> {
        static EMPTY: Group = Group::EMPTY;
        (handle == MPI_GROUP_EMPTY.handle()).then_some(&EMPTY)
    }
}

/// A message that a matched probe has claimed.
#[derive(Default)]
pub struct Message(pub Cell<raw::Claim>);

// SAFETY: MPI gives a message to one thread at a time: its probe's, and then its receive's.
unsafe impl Sync for Message {}

impl Object for Message {
    const ON_MESSAGE_PATH: bool = true;
    kind!(Message, "message", Request, MPI_MESSAGE_NULL, Message);
}
