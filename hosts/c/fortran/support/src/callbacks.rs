//! C callbacks that call the Fortran procedures of a generalized request or a data representation.
//! Each is named as the argument that it replaces.

use std::mem;

use crate::{Argument, c};

/// What C passes to the callbacks here as their extra state.
pub struct State {
    procedures: [Argument; 3],
    /// The address of the program's extra state, and not a copy, as programs expect from MPICH and
    /// Open MPI.
    extra_state: Argument,
}

impl State {
    /// The state of three procedures. A request's free callback frees it; a representation lasts.
    pub fn boxed(procedures: [Argument; 3], extra_state: Argument) -> Argument {
        Argument::of(Box::leak(Box::new(Self {
            procedures,
            extra_state,
        })))
    }

    /// Calls procedure `index` with `arguments` and a last one for the error code.
    fn call(&self, index: usize, arguments: &[Argument]) -> i32 {
        type Procedure =
            extern "C" fn(Argument, Argument, Argument, Argument, Argument, Argument, Argument);
        let mut code = 0_i32;
        let mut all = [Argument::of(&mut code); 7];
        all[..arguments.len()].copy_from_slice(arguments);
        // SAFETY: the program gave this procedure for this purpose. It ignores further arguments.
        let procedure = unsafe { mem::transmute::<Argument, Procedure>(self.procedures[index]) };
        procedure(all[0], all[1], all[2], all[3], all[4], all[5], all[6]);
        code
    }

    fn convert(&self, index: usize, datatype: usize, mut rest: [i64; 2], at: [Argument; 2]) -> i32 {
        let mut datatype = c::PMPI_Type_c2f(datatype);
        let [count, position] = rest.each_mut().map(Argument::of);
        let datatype = Argument::of(&mut datatype);
        let arguments = [at[0], datatype, count, at[1], position, self.extra_state];
        self.call(index, &arguments)
    }
}

/// The query callback of `MPI_Grequest_start`.
pub extern "C" fn query_fn(state: &State, status: Argument) -> i32 {
    state.call(0, &[state.extra_state, status])
}

/// The free callback of `MPI_Grequest_start`, which is the last to be called.
pub extern "C" fn free_fn(state: Box<State>) -> i32 {
    state.call(1, &[state.extra_state])
}

/// The cancel callback of `MPI_Grequest_start`.
pub extern "C" fn cancel_fn(state: &State, mut complete: i32) -> i32 {
    state.call(2, &[state.extra_state, Argument::of(&mut complete)])
}

/// The read conversion of `MPI_Register_datarep`. The procedure reads as much of `count` as its
/// form has.
pub extern "C" fn read_conversion_fn(
    user: Argument,
    datatype: usize,
    count: i64,
    file: Argument,
    position: i64,
    state: &State,
) -> i32 {
    state.convert(0, datatype, [count, position], [user, file])
}

/// The write conversion of `MPI_Register_datarep`.
pub extern "C" fn write_conversion_fn(
    user: Argument,
    datatype: usize,
    count: i64,
    file: Argument,
    position: i64,
    state: &State,
) -> i32 {
    state.convert(1, datatype, [count, position], [user, file])
}

/// The extent callback of `MPI_Register_datarep`.
pub extern "C" fn dtype_file_extent_fn(datatype: usize, extent: Argument, state: &State) -> i32 {
    let mut datatype = c::PMPI_Type_c2f(datatype);
    state.call(2, &[Argument::of(&mut datatype), extent, state.extra_state])
}
