foreach(program memcpy-rate crowd)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} test-peer)
endforeach()
