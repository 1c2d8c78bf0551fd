! mpif.h in fixed form, with the calls of MPI-1 that old programs make.
      program header
      implicit none
      include 'mpif.h'
      integer ierr, rank, ranks, total, i, which, n, comm, key, val
      integer op, pair, extent, ring(2), done(2), reqs(2)
      integer status(MPI_STATUS_SIZE), statuses(MPI_STATUS_SIZE, 2)
      integer lengths(2), places(2), types(2), first, second
      double precision x(2), t
      logical flag
      character*(MPI_MAX_PROCESSOR_NAME) host
      integer deleted
      common /record/ deleted
      external times, negate, forget

      call MPI_INIT(ierr)
      t = MPI_WTIME()
      call MPI_COMM_RANK(MPI_COMM_WORLD, rank, ierr)
      call PMPI_COMM_SIZE(MPI_COMM_WORLD, ranks, ierr)
      call check(ierr .eq. MPI_SUCCESS .and. ranks .eq. 3, 'size')
      host = 'xxxx'
      call MPI_GET_PROCESSOR_NAME(host, n, ierr)
      call check(n .gt. 0 .and. len_trim(host) .eq. n, 'padding')

! One function with buffers of two types, in place.
      total = rank + 1
      call MPI_ALLREDUCE(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM,
     &     MPI_COMM_WORLD, ierr)
      x(1) = mod(rank + 2, 3)
      x(2) = rank
      call MPI_ALLREDUCE(MPI_IN_PLACE, x, 1, MPI_2DOUBLE_PRECISION,
     &     MPI_MAXLOC, MPI_COMM_WORLD, ierr)
      call check(total .eq. 6, 'sum')
      call check(nint(x(1)) .eq. 2 .and. nint(x(2)) .eq. 0, 'maxloc')

! Indices count from 1.
      reqs(1) = MPI_REQUEST_NULL
      call MPI_IRECV(ring, 2, MPI_INTEGER, MPI_ANY_SOURCE, MPI_ANY_TAG,
     &     MPI_COMM_WORLD, reqs(2), ierr)
      call MPI_SEND(rank, 1, MPI_INTEGER, mod(rank + 1, 3), 7,
     &     MPI_COMM_WORLD, ierr)
      call MPI_WAITANY(2, reqs, which, status, ierr)
      call MPI_GET_COUNT(status, MPI_INTEGER, n, ierr)
      call check(which .eq. 2 .and. n .eq. 1, 'waitany')
      call check(status(MPI_SOURCE) .eq. ring(1), 'source')
      call check(status(MPI_TAG) .eq. 7, 'tag')
      call check(reqs(2) .eq. MPI_REQUEST_NULL, 'null request')
      call MPI_WAITANY(2, reqs, which, MPI_STATUS_IGNORE, ierr)
      call check(which .eq. MPI_UNDEFINED, 'no active request')
      call MPI_IRECV(i, 1, MPI_INTEGER, 0, 9, MPI_COMM_SELF, reqs(2),
     &     ierr)
      call MPI_SEND(5, 1, MPI_INTEGER, 0, 9, MPI_COMM_SELF, ierr)
      call MPI_WAITSOME(2, reqs, n, done, statuses, ierr)
      call check(n .eq. 1 .and. done(1) .eq. 2, 'waitsome')
      call check(statuses(MPI_TAG, 1) .eq. 9, 'statuses')
      call MPI_WAITALL(2, reqs, MPI_STATUSES_IGNORE, ierr)
      call check(all(MPI_STATUS_IGNORE .eq. 0), 'status ignored')
      call check(all(MPI_STATUSES_IGNORE .eq. 0), 'statuses ignored')

      call MPI_OP_CREATE(times, .true., op, ierr)
      call MPI_ALLREDUCE(rank + 2, total, 1, MPI_INTEGER, op,
     &     MPI_COMM_WORLD, ierr)
      call MPI_OP_FREE(op, ierr)
      call check(total .eq. 24 .and. op .eq. MPI_OP_NULL, 'operation')

! Attributes and addresses are default integers.
      call MPI_ATTR_GET(MPI_COMM_WORLD, MPI_TAG_UB, val, flag, ierr)
      call check(flag .and. val .ge. 32767, 'MPI_TAG_UB')
      call MPI_KEYVAL_CREATE(negate, forget, key, 100, ierr)
      call MPI_ATTR_PUT(MPI_COMM_WORLD, key, 8, ierr)
      call MPI_COMM_DUP(MPI_COMM_WORLD, comm, ierr)
      done(2) = 77
      call MPI_ATTR_GET(comm, key, done(1), flag, ierr)
      call check(flag .and. done(1) .eq. -108, 'copied attribute')
      call check(done(2) .eq. 77, 'the word after an attribute')
      call MPI_COMM_FREE(comm, ierr)
      call check(deleted .eq. -108, 'deleted attribute')

      call MPI_ADDRESS(x(1), first, ierr)
      call MPI_ADDRESS(x(2), second, ierr)
      lengths = 1
      places = (/ 0, 2 * (second - first) /)
      types = (/ MPI_INTEGER, MPI_DOUBLE_PRECISION /)
      call MPI_TYPE_STRUCT(2, lengths, places, types, pair, ierr)
      call MPI_TYPE_EXTENT(pair, extent, ierr)
      call check(extent .eq. 24, 'struct')
      call MPI_TYPE_HVECTOR(2, 1, -8, MPI_INTEGER, pair, ierr)
      call MPI_TYPE_LB(pair, extent, ierr)
      call check(extent .eq. -8, 'negative stride')
      call MPI_TYPE_GET_NAME(MPI_UB, host, n, ierr)
      call check(host .eq. 'MPI_UB', 'the name of a marker')

      call check(MPI_WTIME() .gt. t, 'time')
      call MPI_FINALIZE(ierr)
      if (rank .eq. 0) print *, 'right'
      end

      subroutine times(a, b, n, type)
      implicit none
      include 'mpif.h'
      integer n, type, a(n), b(n)
      call check(type .eq. MPI_INTEGER, 'the datatype of a callback')
      b = a * b
      end

      subroutine negate(comm, key, extra, val, copy, flag, ierr)
      implicit none
      include 'mpif.h'
      integer comm, key, extra, val, copy, ierr
      logical flag
      call check(comm .eq. MPI_COMM_WORLD, 'the owner in a callback')
      copy = -(val + extra)
      flag = key .ne. MPI_KEYVAL_INVALID
      ierr = MPI_SUCCESS
      end

      subroutine forget(comm, key, val, extra, ierr)
      implicit none
      integer comm, key, val, extra, ierr, deleted
      common /record/ deleted
      deleted = val
      ierr = 0
      end
