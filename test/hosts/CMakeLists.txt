add_executable(all-to-all all-to-all.c)
target_link_libraries(all-to-all test-peer)
