foreach(program memcpy-rate crowd idler pipeline control-cost)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} test-peer)
endforeach()

find_package(OpenSSL REQUIRED)
add_executable(bare-relay bare-relay.c)
target_link_libraries(bare-relay test-peer OpenSSL::SSL)

include(../applications/open-mpi.cmake)
add_mpi_program(mpi-times)
