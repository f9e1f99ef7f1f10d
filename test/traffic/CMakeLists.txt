add_library(test-peer STATIC peer.c console.c)
target_include_directories(test-peer PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test-peer PUBLIC -l:libibverbs.so.1)

add_executable(checked-traffic checked-traffic.c)
target_link_libraries(checked-traffic test-peer)
