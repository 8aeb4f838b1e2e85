! Does what bindings.c does.
program bindings
  use, intrinsic :: iso_c_binding
  use om_Plate
  use om_Platerun
  implicit none
  type(om_Plate_type) :: first, plate
  type(om_Platerun_type) :: names
  real(c_double), pointer :: u(:, :), history(:, :)
  real(c_double), target :: mine(5, 0:9), wide(6, 10)
  real(c_float), pointer :: q(:, :, :)
  logical(c_bool), pointer :: hot(:, :)
  integer(c_int8_t), pointer :: level(:)
  real(c_double), target :: cube(0:4, 3, 2) = 0  ! column-major, so in Python's order
  real(c_double) :: tiled(0:4, 2, 3, 2)
  real(c_double), pointer :: pair(:, :, :, :)
  integer :: i, j, k, c, stat, made

  if (command_argument_count() > 0) call first%create([0, 0])
  call first%view_u(u, stat)
  if (stat /= om_Plate_null_argument .or. associated(u)) error stop 2
  call first%create()
  call first%create([0, 4], stat)
  if (stat /= om_Plate_bad_size .or. index(first%message(), "axis 1") == 0) error stop 3
  call first%create([4, 4, 4], stat)
  if (stat /= om_Plate_bad_size .or. any(first%sizes() /= [8, 3])) error stop 4
  if (first%message() /= "Plate: create needs 2 sizes, one for each axis") error stop 13
  call first%run_step(-1, made=made, stat=stat)
  if (stat /= om_Plate_bad_argument .or. made /= 0) error stop 5

  call first%create([5, 7])
  call first%use_threads(2)
  call first%set_rate(0.3_c_double)
  call first%set_done(.true.)
  call first%view_u(u)
  do j = 1, 7
    u(:, j) = [((j - 1)**2 + 3 * (i - 1), i = 1, 5)]
  end do
  call plate%copy(first)
  call first%run_step(9, stat=stat)
  if (stat /= om_Plate_kernel_failed .or. index(first%message(), "table 'log'") == 0) error stop 14
  call first%destroy()
  call first%destroy()
  call plate%read_u(u)
  mine = u
  call plate%bind_u(mine)
  call plate%bind_u(wide(1:5, :), stat)
  if (stat /= om_Plate_bad_argument) error stop 9
  call plate%bind_u(wide, stat)
  if (stat /= om_Plate_bad_argument) error stop 10
  nullify (u)
  call plate%bind_u(u, stat)
  if (stat /= om_Plate_null_argument) error stop 11
  call plate%run_step()
  call plate%run_step(until=om_Plate_until_done, made=made)
  if (.not. plate%get_done() .or. made /= 2) error stop 6

  call plate%read_q(q)
  call plate%read_hot(hot)
  call plate%read_level(level)
  if (any(lbound(q) /= [1, 0, 1]) .or. any(ubound(q) /= [5, 9, 2])) error stop 7
  if (any(om_Plate_lower_margins /= [0, 1]) .or. any(om_Plate_upper_margins /= [0, 2])) error stop 8
  print *, real(q, c_double), merge(1, 0, hot), modulo(int(level(1:7)), 256)
  call plate%read_log(history)
  if (any(lbound(history) /= 1) .or. any(ubound(history) /= [2, 3])) error stop 12
  print *, history, mine
  call plate%destroy()

  call names%create([4, 2, 3])  ! for axes 0, 2 and 1, as most of its memory lies
  if (any(names%sizes() /= [4, 2, 3]) .or. any(om_Platerun_lower_margins /= [1, 0, 0])) error stop 14
  cube(1:, :, :) = reshape([(((i + 10 * j + 100 * k, i = 0, 3), j = 0, 2), k = 0, 1)], [4, 3, 2])
  tiled = reshape([(1000 * i, i = 0, 59)], shape(tiled))
  call names%bind_u(cube)
  call names%set_tiled(tiled)
  call names%view_tiled(pair, stat)
  if (stat /= om_Platerun_bad_argument .or. associated(pair)) error stop 15
  call names%get_tiled(tiled(1:, :, :, :), stat)
  if (stat /= om_Platerun_bad_argument) error stop 16
  call names%set_T(1d0)
  call names%set_t_2(10d0)
  call names%set_rho(100d0)
  call names%set_int_(1000d0)
  call names%set_threads(10000d0)
  call names%run_new_()
  print *, names%get_exponent()
  call names%read_pair(pair)
  call names%get_tiled(tiled)
  print *, ((((pair(c, i, k, j), k = 1, 2), j = 1, 3), i = 1, 4), c = 1, 2)
  print *, ((((tiled(i, k, j, c), k = 1, 2), j = 1, 3), i = 1, 4), c = 1, 2)
  call names%destroy()
end program
