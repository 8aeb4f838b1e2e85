! A plate of 2 x 1 with cold edges. This program owns the time loop, and the library makes the steps.
program cooling
  use, intrinsic :: iso_fortran_env, only: real64
  use om_Heat
  implicit none

  integer, parameter :: nx = 64, ny = 32, steps = 50
  real(real64), parameter :: pi = acos(-1.0_real64), dx = 1.0_real64 / ny, rate = 0.2_real64
  type(om_Heat_type) :: plate
  real(real64), pointer :: temperature(:, :)
  real(real64) :: time, error
  integer :: frame

  call plate%create([nx, ny])
  call plate%set_rate(rate)
  call plate%view_temperature(temperature)
  temperature = exact(0.0_real64)

  print "(a)", "  time  hottest  largest error"
  do frame = 1, 5
    call plate%run_step(steps)
    call plate%read_temperature(temperature)  ! again, since a kernel may move the data
    time = frame * steps * rate * dx**2
    error = maxval(abs(temperature - exact(time)))
    print "(f6.4, f9.4, es15.2)", time, maxval(temperature), error
    if (.not. error < 2e-4_real64) error stop "that is not the exact solution"
  end do
  call plate%destroy()

contains

  ! The slowest mode, at the cell centres.
  function exact(t)
    real(real64), intent(in) :: t
    real(real64) :: exact(nx, ny)
    integer :: i, j
    do j = 1, ny
      do i = 1, nx
        exact(i, j) = sin(pi / 2 * (i - 0.5_real64) * dx) * sin(pi * (j - 0.5_real64) * dx)
      end do
    end do
    exact = exact * exp(-1.25_real64 * pi**2 * t)
  end function

end program
