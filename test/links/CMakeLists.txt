foreach(program many-qps long-wire)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} test-peer)
endforeach()
