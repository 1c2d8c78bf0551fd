! The module mpi: strings, logicals, arrays of handles, addresses and callbacks.
module handlers
  use mpi
  implicit none
  integer :: failed_on = MPI_COMM_NULL, failed_with = 0
contains
  subroutine remember(comm, code)
    integer :: comm, code
    failed_on = comm
    failed_with = code
  end subroutine

  subroutine query(extra, status, ierror)
    integer(MPI_ADDRESS_KIND) :: extra
    integer :: status(MPI_STATUS_SIZE), ierror
    status(MPI_TAG) = int(extra)
    call MPI_Status_set_elements(status, MPI_REAL, 5, ierror)
  end subroutine

  subroutine release(extra, ierror)
    integer(MPI_ADDRESS_KIND) :: extra
    integer :: ierror
    extra = -extra
    ierror = MPI_SUCCESS
  end subroutine

  subroutine cancel(extra, complete, ierror)
    integer(MPI_ADDRESS_KIND) :: extra
    logical :: complete
    integer :: ierror
    if (.not. complete) extra = extra + 1
    ierror = MPI_SUCCESS
  end subroutine
end module

program use_mpi
  use handlers
  implicit none
  integer :: e, rank, provided

  call MPI_Init_thread(required=MPI_THREAD_FUNNELED, provided=provided, ierror=e)
  call MPI_Comm_rank(rank=rank, comm=MPI_COMM_WORLD, ierror=e)
  call strings
  call topologies
  call datatypes
  call windows
  call callbacks
  call MPI_Finalize(e)
  if (rank == 0) print *, 'right'
contains
  subroutine strings
    character(len=MPI_MAX_ERROR_STRING) :: text
    character(len=3) :: short(2)
    integer :: info, n
    logical :: found
    call MPI_Comm_set_name(MPI_COMM_WORLD, ' a name   ', e)
    call MPI_Comm_get_name(MPI_COMM_WORLD, text, n, e)
    call check(text == ' a name' .and. n == 7, 'name')
    call MPI_Info_create(info, e)
    call MPI_Info_set(info, '  key ', ' two words  ', e)
    call MPI_Info_get_nthkey(info, 0, text, e)
    call check(text == 'key', 'key')
    call MPI_Info_get(info, 'none', len(text), text, found, e)
    call check(.not. found .and. text == 'key', 'an absent key leaves the value')
    short = 'old'
    n = 0
    call MPI_Info_get_string(info, 'key', n, short(1), found, e)
    call check(found .and. n == 9 .and. short(1) == 'old', 'length only')
    n = 3
    call MPI_Info_get_string(info, 'key', n, short(1), found, e)
    call check(n == 9 .and. short(1) == 'two' .and. short(2) == 'old', 'truncated')
    call MPI_Info_free(info, e)
    call check(info == MPI_INFO_NULL, 'freed')
  end subroutine

  subroutine topologies
    integer :: grid, graph, dims(2), coords(2), sources, destinations, got(4), i
    integer(MPI_ADDRESS_KIND) :: at(4)
    logical :: periods(2), weighted
    call MPI_Cart_create(MPI_COMM_WORLD, 2, [3, 1], [.true., .false.], .false., grid, e)
    call MPI_Cart_get(grid, 2, dims, periods, coords, e)
    call check(periods(1) .and. .not. periods(2) .and. coords(1) == rank, 'periods')
    at = [0, 4, 8, 12]
    got = -1
    call MPI_Neighbor_alltoallw([(rank, i=1, 4)], [1, 1, 1, 1], at, [(MPI_INTEGER, i=1, 4)], &
      got, [1, 1, 1, 1], at, [(MPI_INTEGER, i=1, 4)], grid, e)
    call check(all(got == [mod(rank + 2, 3), mod(rank + 1, 3), -1, -1]), 'neighbours')
    call MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, [rank], MPI_UNWEIGHTED, 1, [rank], &
      MPI_UNWEIGHTED, MPI_INFO_NULL, .false., graph, e)
    call MPI_Dist_graph_neighbors_count(graph, sources, destinations, weighted, e)
    call check(sources == 1 .and. .not. weighted, 'unweighted')
  end subroutine

  subroutine datatypes
    integer, volatile :: count
    real(8), volatile :: weight
    integer :: both, integers(3), types(3), got(3), n, room(200), i
    integer(MPI_ADDRESS_KIND) :: at(2)
    count = rank
    weight = rank + 0.5
    call MPI_Get_address(count, at(1), e)
    call MPI_Get_address(weight, at(2), e)
    call check(MPI_Aint_add(at(1), MPI_Aint_diff(at(2), at(1))) == at(2), 'address arithmetic')
    call MPI_Type_create_struct(count=2, array_of_blocklengths=[1, 1], array_of_displacements=at, &
      array_of_types=[MPI_INTEGER, MPI_REAL8], newtype=both, ierror=e)
    call MPI_Type_commit(both, e)
    call MPI_Bcast(MPI_BOTTOM, 1, both, 2, MPI_COMM_WORLD, e)
    call check(count == 2 .and. nint(2 * weight) == 5, 'MPI_BOTTOM')
    types = -5
    call MPI_Type_get_contents(both, 3, 2, 3, integers, at, types, e)
    call check(all(types == [MPI_INTEGER, MPI_REAL8, -5]), 'contents')
    got = 10 * rank + [0, 1, 2]
    call MPI_Alltoallw(MPI_IN_PLACE, [0], [0], [0], got, [1, 1, 1], [0, 4, 8], &
      [(MPI_INTEGER, i=1, 3)], MPI_COMM_WORLD, e)
    call check(all(got == rank + [0, 10, 20]), 'alltoallw')
    call MPI_Sizeof([1d0, 0d0], n, e)
    call check(n == 8, 'sizeof')
    room = 3
    call MPI_Buffer_attach(room, 800, e)
    call MPI_Buffer_detach(room, n, e)
    call check(n == 800 .and. all(room(1:2) == 3), 'detaching returns no address')
  end subroutine

  subroutine windows
    use, intrinsic :: iso_c_binding
    type(c_ptr) :: base
    integer, pointer, volatile :: cell
    integer(MPI_ADDRESS_KIND) :: value
    integer :: win
    logical :: found
    call MPI_Win_allocate(16_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, base, win, e)
    call c_f_pointer(base, cell)
    call MPI_Win_get_attr(win, MPI_WIN_BASE, value, found, e)
    call check(found .and. value == transfer(base, value), 'base')
    call MPI_Win_get_attr(win, MPI_WIN_SIZE, value, found, e)
    call check(value == 16, 'size')
    call MPI_Win_get_attr(win, MPI_WIN_DISP_UNIT, value, found, e)
    call check(value == 4, 'unit')
    call MPI_Win_fence(assert=0, win=win, ierror=e)
    call MPI_Put(rank, 1, MPI_INTEGER, mod(rank + 1, 3), 0_MPI_ADDRESS_KIND, 1, MPI_INTEGER, win, e)
    call MPI_Win_fence(0, win, e)
    call check(cell == mod(rank + 2, 3), 'put')
    call MPI_Win_free(win, e)
    call MPI_Alloc_mem(8_MPI_ADDRESS_KIND, MPI_INFO_NULL, value, e)
    call check(value /= 0, 'an address as an integer')
  end subroutine

  subroutine callbacks
    integer(MPI_ADDRESS_KIND), volatile :: state
    integer :: handler, request, status(MPI_STATUS_SIZE), n
    call MPI_Comm_create_errhandler(remember, handler, e)
    call MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler, e)
    call MPI_Send(rank, 1, MPI_INTEGER, 99, 0, MPI_COMM_WORLD, e)
    call check(e == MPI_ERR_RANK .and. failed_with == e, 'error code')
    call check(failed_on == MPI_COMM_WORLD, 'error handler')
    state = 40
    call MPI_Grequest_start(query, release, cancel, state, request, e)
    call MPI_Cancel(request, e)
    call MPI_Grequest_complete(request, e)
    call MPI_Wait(request, status, e)
    call MPI_Get_count(status, MPI_REAL, n, e)
    call check(status(MPI_TAG) == 41 .and. n == 5 .and. state == -41, 'generalized request')
  end subroutine
end program
