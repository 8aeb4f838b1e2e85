cmake_minimum_required(VERSION 3.21)
project(cooling LANGUAGES Fortran)

add_subdirectory(Heat)  # which fortran_cooling.py writes
add_executable(cooling cooling.f90)
target_link_libraries(cooling PRIVATE Heat::Heat_fortran)
