add_library(test-peer STATIC peer.c)
target_include_directories(test-peer PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test-peer PUBLIC -l:libibverbs.so.1)

add_executable(checked-traffic checked-traffic.c)
target_link_libraries(checked-traffic test-peer)

foreach(sanitizer address thread)
  add_executable(checked-traffic-${sanitizer} checked-traffic.c peer.c)
  target_compile_options(checked-traffic-${sanitizer} PRIVATE -fsanitize=${sanitizer})
  target_link_libraries(checked-traffic-${sanitizer} -fsanitize=${sanitizer} -l:libibverbs.so.1)
endforeach()
