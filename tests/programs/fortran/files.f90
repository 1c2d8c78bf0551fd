! Files: handles, names, offsets, sections, error handlers and a data representation.
module negated
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none
  type(MPI_File) :: failed
contains
  subroutine write_negated(userbuf, datatype, count, filebuf, position, extra_state, ierror)
    type(c_ptr), value :: userbuf, filebuf
    type(MPI_Datatype) :: datatype
    integer :: count, ierror
    integer(MPI_OFFSET_KIND) :: position
    integer(MPI_ADDRESS_KIND) :: extra_state
    integer, pointer :: user(:), file(:)
    call check(datatype == MPI_INTEGER, 'the datatype of a conversion')
    call c_f_pointer(userbuf, user, [position + count])
    call c_f_pointer(filebuf, file, [count])
    file = int(extra_state) * user(position + 1:)
    ierror = MPI_SUCCESS
  end subroutine

  subroutine extent_in_file(datatype, extent, extra_state, ierror)
    type(MPI_Datatype) :: datatype
    integer(MPI_ADDRESS_KIND) :: extent, extra_state
    integer :: ierror
    extent = 4
    ierror = MPI_SUCCESS
  end subroutine

  subroutine remember(file, code)
    type(MPI_File) :: file
    integer :: code
    failed = file
  end subroutine
end module

program files
  use negated
  implicit none
  integer, asynchronous :: a(2, 3), all_of_it(9)
  integer :: rank, e
  integer(MPI_OFFSET_KIND) :: offset
  integer(MPI_ADDRESS_KIND), save :: sign = -1
  type(MPI_File) :: file
  type(MPI_Request) :: request
  type(MPI_Errhandler) :: handler
  type(MPI_Datatype) :: etype, filetype
  character(len=MPI_MAX_DATAREP_STRING) :: datarep
  logical :: flag

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_File_open(MPI_COMM_WORLD, 'numbers   ', MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, &
    fh=file)
  inquire (file='numbers', exist=flag)
  call check(flag, 'a name without its blanks')
  call MPI_File_set_atomicity(file, .true.)
  call MPI_File_get_atomicity(file, flag)
  call check(flag, 'atomicity')
  a(1, :) = 3 * rank + [1, 2, 3]
  a(2, :) = 0
  offset = 12 * rank
  if (MPI_SUBARRAYS_SUPPORTED) then
    call MPI_File_iwrite_at(file, offset, a(1, :), 3, MPI_INTEGER, request)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
  else
    call MPI_File_write_at(file, offset, a(1, :), 3, MPI_INTEGER, MPI_STATUS_IGNORE)
  end if
  call MPI_Barrier(MPI_COMM_WORLD)
  call MPI_File_read_all(file, all_of_it, 9, MPI_INTEGER, MPI_STATUS_IGNORE)
  call check(all(all_of_it == [1, 2, 3, 4, 5, 6, 7, 8, 9]), 'contents')

  call MPI_Register_datarep('negated', MPI_CONVERSION_FN_NULL, write_negated, extent_in_file, sign)
  call MPI_File_set_view(file, 2_MPI_OFFSET_KIND**32, MPI_INTEGER, MPI_INTEGER, 'negated ', &
    MPI_INFO_NULL)
  call MPI_File_get_view(file, offset, etype, filetype, datarep)
  call check(offset == 2_MPI_OFFSET_KIND**32 .and. datarep == 'negated', 'view')
  offset = rank
  call MPI_File_write_at(file, offset, rank + 1, 1, MPI_INTEGER, MPI_STATUS_IGNORE)
  call MPI_File_read_at(file, offset, e, 1, MPI_INTEGER, MPI_STATUS_IGNORE)
  call check(e == -rank - 1, 'converted one way')

  call MPI_File_create_errhandler(remember, handler)
  call MPI_File_set_errhandler(file, handler)
  call MPI_File_seek(file, -5_MPI_OFFSET_KIND, MPI_SEEK_SET, e)
  call check(e /= MPI_SUCCESS .and. failed == file, 'error handler')
  call MPI_File_close(file)
  call check(file == MPI_FILE_NULL, 'closed')
  call MPI_Finalize()
  if (rank == 0) print *, 'right'
end program
