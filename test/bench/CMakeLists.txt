foreach(program memcpy-rate crowd idler pipeline control-cost)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} test-peer)
endforeach()

include(../applications/open-mpi.cmake)
add_mpi_program(mpi-times)
