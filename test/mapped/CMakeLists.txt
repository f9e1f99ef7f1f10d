add_executable(mapped-memory main.c ranges.c threads.c forks.c)
target_link_libraries(mapped-memory test-peer pthread)
