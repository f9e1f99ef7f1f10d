add_executable(pause-meter pause-meter.c)
target_link_libraries(pause-meter test-peer)

add_executable(start-afresh start-afresh.c)
target_link_libraries(start-afresh test-peer -l:librdmacm.so.1)

add_executable(keeper keeper.c)
target_link_libraries(keeper test-peer)

add_executable(xrc-ticker xrc-ticker.c)
target_link_libraries(xrc-ticker test-peer)

include(../applications/open-mpi.cmake)
add_mpi_program(all-reduce-loop)
