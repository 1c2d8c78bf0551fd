! Array sections with gaps, and large counts, in mpi_f08.
program sections
  use mpi_f08
  implicit none
  integer, asynchronous :: a(6, 5), b(6, 5), expected(6, 5)
  type(MPI_Request) :: requests(2)
  integer :: rank, left, right

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  left = mod(rank + 2, 3)
  right = mod(rank + 1, 3)
  call check(MPI_SUBARRAYS_SUPPORTED .and. MPI_ASYNC_PROTECTS_NONBLOCKING, 'abilities')
  call every_count
  call other_datatypes
  call components
  call collectives
  call one_sided
  call mistakes
  call large_counts
  call MPI_Finalize()
  if (rank == 0) print *, 'right'
contains
  function of(owner)
    integer :: owner, of(6, 5), i
    of = reshape([(100 * owner + i, i=1, 30)], [6, 5])
  end function

  subroutine reset
    a = of(rank)
    b = -1
    expected = -1
  end subroutine

  ! Sends a(6:1:-2, 2:5) to b(2:5, 1:5:2), and expects the elements that `covered` marks.
  subroutine exchange(count, datatype, covered)
    integer :: count, sent(6, 5)
    type(MPI_Datatype) :: datatype
    logical :: covered(12)
    call reset
    call MPI_Irecv(b(2:5, 1:5:2), count, datatype, left, 0, MPI_COMM_WORLD, requests(1))
    call MPI_Isend(a(6:1:-2, 2:5), count, datatype, right, 0, MPI_COMM_WORLD, requests(2))
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    sent = of(left)
    expected(2:5, 1:5:2) = reshape(merge(reshape(sent(6:1:-2, 2:5), [12]), -1, covered), [4, 3])
    call check(all(b == expected), 'exchange')
  end subroutine

  subroutine every_count
    integer :: count, i
    do count = 0, 12
      call exchange(count, MPI_INTEGER, [(i <= count, i=1, 12)])
      call exchange(4 * count, MPI_BYTE, [(i <= count, i=1, 12)])
    end do
  end subroutine

  subroutine other_datatypes
    type(MPI_Datatype) :: gaps
    integer :: i
    call exchange(5, MPI_2INTEGER, [(i <= 10, i=1, 12)])
    call MPI_Type_vector(2, 2, 3, MPI_INTEGER, gaps)
    call MPI_Type_commit(gaps)
    call exchange(2, gaps, [(i <= 10 .and. mod(i, 5) /= 3, i=1, 12)])
  end subroutine

  ! The stride is no multiple of the element's size.
  subroutine components
    type point
      complex(8) :: z
      real(8) :: x
    end type
    type(point), asynchronous, target :: p(7, 3)
    real(8), pointer, asynchronous :: x(:)
    integer :: i
    p = point(0, -1)
    x => p(:, 2)%x
    call MPI_Irecv(p(1:5:2, :)%z, 9, MPI_DOUBLE_COMPLEX, 0, 0, MPI_COMM_SELF, requests(1))
    call MPI_Irecv(x, 7, MPI_REAL8, 0, 1, MPI_COMM_SELF, requests(2))
    call MPI_Send([(cmplx(i, -i, 8), i=1, 9)], 9, MPI_DOUBLE_COMPLEX, 0, 0, MPI_COMM_SELF)
    call MPI_Send([(real(i, 8), i=1, 7)], 7, MPI_REAL8, 0, 1, MPI_COMM_SELF)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    call check(all(reshape(p(1:5:2, :)%z, [9]) == [(cmplx(i, -i, 8), i=1, 9)]), 'component')
    call check(all(x == [(i, i=1, 7)]) .and. count(p%x == -1) == 14, 'pointer to a component')
  end subroutine

  subroutine collectives
    integer :: round, i
    call reset
    call MPI_Allgather(a(1, 1:2), 2, MPI_INTEGER, b(1:3:2, 1:3), 2, MPI_INTEGER, MPI_COMM_WORLD)
    expected(1:3:2, 1:3) = reshape([(100 * i + [1, 7], i=0, 2)], [2, 3])
    call check(all(b == expected), 'allgather')

    call reset
    call MPI_Iallreduce(a(2, :), b(4, :), 4, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, requests(1))
    b(4, 5) = 77 ! in the section, but beyond the count
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    expected(4, :) = [306, 324, 342, 360, 77]
    call check(all(b == expected), 'iallreduce')

    call reset
    call MPI_Allreduce_init(MPI_IN_PLACE, b(3, :), 5, MPI_INTEGER, MPI_MAX, MPI_COMM_WORLD, &
      MPI_INFO_NULL, requests(1))
    do round = 1, 3
      b(3, :) = rank - 10 * round
      call MPI_Start(requests(1))
      call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
      expected(3, :) = 2 - 10 * round
      call check(all(b == expected), 'persistent allreduce')
    end do
    call MPI_Request_free(requests(1))
  end subroutine

  subroutine one_sided
    type(MPI_Win) :: win
    call reset
    call MPI_Win_create(b, 120_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win)
    call MPI_Win_fence(0, win)
    call MPI_Accumulate(a(1, :), 5, MPI_INTEGER, right, 0_MPI_ADDRESS_KIND, 5, MPI_INTEGER, &
      MPI_SUM, win)
    call MPI_Win_fence(0, win)
    expected(1:5, 1) = 100 * left + [0, 6, 12, 18, 24]
    call check(all(b == expected), 'accumulate')
    call MPI_Win_free(win)
  end subroutine

  subroutine mistakes
    type(MPI_Win) :: win
    character(len=MPI_MAX_ERROR_STRING) :: text
    integer :: e, n
    call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN)
    call MPI_Send(a(1, :), 6, MPI_INTEGER, right, 0, MPI_COMM_WORLD, e)
    call MPI_Error_string(e, text, n)
    call check(e == MPI_ERR_BUFFER .and. index(text, 'section has 20 bytes') > 0, text)
    call MPI_Win_create(b(1, :), 20_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win, e)
    call check(e == MPI_ERR_BUFFER, 'a window with gaps')
    ! The copy that a failed call leaves must not reach the next collective.
    call reset
    call MPI_Ibcast(b(1, :), 5, MPI_INTEGER, 99, MPI_COMM_WORLD, requests(1), e)
    call check(e == MPI_ERR_ROOT, 'a bad root')
    call MPI_Ibarrier(MPI_COMM_WORLD, requests(1))
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    call check(all(b == -1), 'after a failed call')
  end subroutine

  subroutine large_counts
    integer(MPI_COUNT_KIND) :: count
    integer :: words(MPI_STATUS_SIZE)
    type(MPI_Datatype) :: huge_type
    type(MPI_Status) :: status
    call MPI_Type_contiguous(2_MPI_COUNT_KIND**33, MPI_INTEGER, huge_type)
    call MPI_Type_size(huge_type, count)
    call check(count == 2_MPI_COUNT_KIND**35, 'a large size')
    call reset
    count = 5
    call MPI_Sendrecv(a(1, :), count, MPI_INTEGER, 0, 4, b(2, :), count, MPI_INTEGER, 0, 4, &
      MPI_COMM_SELF, status)
    call MPI_Get_count(status, MPI_BYTE, count)
    call check(count == 20 .and. all(b(2, :) == a(1, :)), 'a large count')
    call MPI_Status_f082f(status, words)
    call check(words(MPI_TAG) == 4, 'a status as integers')
  end subroutine
end program
