! What the Fortran test programs share. It has no interface, so that mpif.h programs can call it.
subroutine check(holds, what)
  implicit none
  logical, intent(in) :: holds
  character(len=*), intent(in) :: what
  if (.not. holds) then
    write (0, *) 'wrong: ', what
    error stop 1
  end if
end subroutine
