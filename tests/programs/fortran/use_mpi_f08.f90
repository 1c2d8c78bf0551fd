! The module mpi_f08, as far as it is the same with every MPI.
module operations
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none
contains
  subroutine times(invec, inoutvec, len, datatype)
    type(c_ptr), value :: invec, inoutvec
    integer :: len
    type(MPI_Datatype) :: datatype
    integer, pointer :: a(:), b(:)
    call check(datatype == MPI_INTEGER, 'the datatype of a callback')
    call c_f_pointer(invec, a, [len])
    call c_f_pointer(inoutvec, b, [len])
    b = a * b
  end subroutine
end module

program use_mpi_f08
  use operations
  implicit none
  type(MPI_Comm) :: comm, copy
  type(MPI_Request) :: requests(2)
  type(MPI_Status) :: statuses(2), status
  type(MPI_Op) :: op
  type(c_ptr) :: detached
  class(*), allocatable :: anything
  integer, asynchronous :: rank, got
  integer, target :: room(100)
  integer :: e, key, n
  integer(MPI_ADDRESS_KIND) :: value
  character(len=MPI_MAX_OBJECT_NAME) :: name
  logical :: flag

  call MPI_Init()
  call MPI_Comm_dup(MPI_COMM_WORLD, comm, ierror=e)
  call PMPI_Comm_rank(comm, rank)
  call check(e == MPI_SUCCESS .and. comm /= MPI_COMM_WORLD, 'duplicate')
  allocate (anything, source=MPI_COMM_WORLD)
  call check(storage_size(anything) == 32, 'a polymorphic handle')
  call MPI_Comm_set_name(comm, 'ring  ')
  call MPI_Comm_get_name(comm, name, n)
  call check(name == 'ring' .and. n == 4, 'name')

  call MPI_Irecv(got, 1, MPI_INTEGER, MPI_ANY_SOURCE, 3, comm, requests(1))
  call MPI_Isend(buf=rank, count=1, datatype=MPI_INTEGER, dest=mod(rank + 1, 3), tag=3, &
    comm=comm, request=requests(2))
  call MPI_Waitall(2, array_of_requests=requests, array_of_statuses=statuses)
  call check(got == mod(rank + 2, 3) .and. statuses(1)%MPI_SOURCE == got, 'ring')
  call check(statuses(1)%MPI_TAG == 3 .and. requests(2) == MPI_REQUEST_NULL, 'completed')
  call MPI_Sendrecv_replace(got, 1, MPI_INTEGER, 0, 8, 0, 8, MPI_COMM_SELF, MPI_STATUS_IGNORE)
  call check(MPI_STATUS_IGNORE%MPI_TAG == 0, 'status ignored')
  call MPI_Testany(2, requests, n, flag, status)
  call check(flag .and. n == MPI_UNDEFINED, 'no active request')

  call MPI_Op_create(times, .true., op)
  got = rank + 2
  call MPI_Allreduce(MPI_IN_PLACE, got, 1, MPI_INTEGER, op, comm)
  call check(got == 24, 'operation')

  call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, 0_MPI_ADDRESS_KIND)
  call MPI_Comm_set_attr(comm, key, 2_MPI_ADDRESS_KIND**40)
  call MPI_Comm_idup(comm, copy, requests(1))
  call MPI_Wait(requests(1), status)
  call MPI_Comm_get_attr(copy, key, value, flag)
  call check(flag .and. value == 2_MPI_ADDRESS_KIND**40, 'attribute')

  call MPI_Buffer_attach(room, 400)
  call MPI_Buffer_detach(detached, n)
  call check(transfer(detached, value) == transfer(c_loc(room), value) .and. n == 400, 'detached')
  call MPI_Sizeof(value, n)
  call check(n == 8 .and. MPI_Wtick() > 0, 'sizeof')
  call MPI_F_sync_reg(got)
  call MPI_Finalize()
  if (rank == 0) print *, 'right'
end program
