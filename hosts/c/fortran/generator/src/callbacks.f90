abstract interface
  subroutine MPI_User_function(invec, inoutvec, len, datatype)
    use, intrinsic :: iso_c_binding, only: c_ptr
    import :: MPI_Datatype
    type(c_ptr), value :: invec, inoutvec
    integer :: len
    type(MPI_Datatype) :: datatype
  end subroutine
  subroutine MPI_Datarep_conversion_function(userbuf, datatype, count, filebuf, position, &
      extra_state, ierror)
    use, intrinsic :: iso_c_binding, only: c_ptr
    import :: MPI_Datatype
    type(c_ptr), value :: userbuf, filebuf
    type(MPI_Datatype) :: datatype
    integer :: count
    integer(kind=8) :: position, extra_state
    integer :: ierror
  end subroutine
  subroutine MPI_User_function_c(invec, inoutvec, len, datatype)
    use, intrinsic :: iso_c_binding, only: c_ptr
    import :: MPI_Datatype
    type(c_ptr), value :: invec, inoutvec
    integer(kind=8) :: len
    type(MPI_Datatype) :: datatype
  end subroutine
  subroutine MPI_Datarep_conversion_function_c(userbuf, datatype, count, filebuf, position, &
      extra_state, ierror)
    use, intrinsic :: iso_c_binding, only: c_ptr
    import :: MPI_Datatype
    type(c_ptr), value :: userbuf, filebuf
    type(MPI_Datatype) :: datatype
    integer(kind=8) :: count
    integer(kind=8) :: position, extra_state
    integer :: ierror
  end subroutine
  subroutine MPI_Datarep_extent_function(datatype, extent, extra_state, ierror)
    import :: MPI_Datatype
    type(MPI_Datatype) :: datatype
    integer(kind=8) :: extent, extra_state
    integer :: ierror
  end subroutine
  subroutine MPI_Grequest_query_function(extra_state, status, ierror)
    import :: MPI_Status
    integer(kind=8) :: extra_state
    type(MPI_Status) :: status
    integer :: ierror
  end subroutine
  subroutine MPI_Grequest_free_function(extra_state, ierror)
    integer(kind=8) :: extra_state
    integer :: ierror
  end subroutine
  subroutine MPI_Grequest_cancel_function(extra_state, complete, ierror)
    integer(kind=8) :: extra_state
    logical :: complete
    integer :: ierror
  end subroutine
end interface
procedure(MPI_Datarep_conversion_function) :: MPI_CONVERSION_FN_NULL
procedure(MPI_Datarep_conversion_function_c) :: MPI_CONVERSION_FN_NULL_C
