! Handles, attributes and sentinels between Fortran and C (mixed.c), and profilers in both.
module counts
  integer :: barriers = 0
end module

subroutine MPI_Barrier(comm, ierror)
  use counts
  use mpi, only: PMPI_Barrier
  integer :: comm, ierror
  barriers = barriers + 1
  call PMPI_Barrier(comm, ierror)
end subroutine

subroutine barrier
  use mpi
  call MPI_Barrier(MPI_COMM_WORLD, ierror)
end subroutine

subroutine f08_sentinels
  use mpi_f08
  call c_f08_ignores(MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE)
end subroutine

program mixed
  use counts
  use mpi
  implicit none
  integer(MPI_ADDRESS_KIND) :: value, address
  integer :: e, rank, keys(3), c_key, comm, short, status(MPI_STATUS_SIZE)
  logical :: found

  call MPI_Init(e)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  call barrier
  call check(barriers == 1, 'a profiler in Fortran')
  call c_ignores(MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE)
  call f08_sentinels
  call MPI_Sendrecv_replace(e, 1, MPI_INTEGER, 0, 6, 0, 6, MPI_COMM_SELF, status, e)
  call c_status(status, MPI_INTEGER)

  call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, keys(1), 0_8, e)
  call MPI_Keyval_create(MPI_DUP_FN, MPI_NULL_DELETE_FN, keys(2), 0, e)
  call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, keys(3), 0_8, e)
  call MPI_Comm_set_attr(MPI_COMM_WORLD, keys(1), 2_8**40, e)
  call MPI_Attr_put(MPI_COMM_WORLD, keys(2), -7, e)
  call c_set(MPI_COMM_WORLD, keys(3), address, c_key)
  call MPI_Comm_set_attr(MPI_COMM_WORLD, c_key, 55_8, e)
  call MPI_Comm_dup(MPI_COMM_WORLD, comm, e)
  call MPI_Comm_delete_attr(MPI_COMM_WORLD, c_key, e)
  call MPI_Comm_delete_attr(MPI_COMM_WORLD, keys(1), e)

  call c_get(comm, keys)
  call MPI_Comm_get_attr(comm, keys(2), value, found, e)
  call check(value == -7, 'a short value is sign-extended')
  call MPI_Comm_get_attr(comm, keys(3), value, found, e)
  call check(value == address, "C's value is an address")
  call MPI_Attr_get(comm, keys(1), short, found, e)
  call check(found .and. short == 0, 'a long value is truncated')
  call MPI_Comm_get_attr(comm, c_key, value, found, e)
  call check(found .and. value == 55, 'copied by C')
  call MPI_Finalize(e)
  if (rank == 0) print *, 'right'
end program
