add_executable(pause-meter pause-meter.c)
target_link_libraries(pause-meter test-peer)

add_executable(start-afresh start-afresh.c)
target_link_libraries(start-afresh test-peer -l:librdmacm.so.1)

add_executable(keeper keeper.c)
target_link_libraries(keeper test-peer)

find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
  pkg_check_modules(OPEN_MPI QUIET IMPORTED_TARGET ompi-c)
endif()
if(OPEN_MPI_FOUND)
  add_executable(all-reduce-loop all-reduce-loop.c)
  target_link_libraries(all-reduce-loop PkgConfig::OPEN_MPI)
endif()
