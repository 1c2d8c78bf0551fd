//! Groups.

use mica::Group;

use super::{Object, kind};
use crate::constants::{MPI_GROUP_EMPTY, MPI_GROUP_NULL};

impl Object for Group {
    kind!(Group, "group", Group, MPI_GROUP_NULL, Group);

    fn predefined(handle: u32) -> Option<&'static Self> {
        static EMPTY: Group = Group::EMPTY;
        (handle == MPI_GROUP_EMPTY.handle()).then_some(&EMPTY)
    }
}
