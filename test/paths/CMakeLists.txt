foreach(program streams all-pairs datagram-end)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} test-peer pthread)
endforeach()
