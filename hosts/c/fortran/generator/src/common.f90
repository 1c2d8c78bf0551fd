interface MPI_Sizeof
  subroutine MPI_Sizeof_f08ts(x, size, ierror)
    type(*), intent(in) :: x(..)
    integer, intent(out) :: size
    integer, optional, intent(out) :: ierror
  end subroutine
end interface
interface MPI_F_sync_reg
  subroutine MPI_F_sync_reg_f08ts(buf)
    type(*), asynchronous :: buf(..)
  end subroutine
end interface
