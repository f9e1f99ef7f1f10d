add_executable(unmapping unmapping.c unmapping-races.c rig.c)
target_link_libraries(unmapping test-peer pthread ${CMAKE_DL_LIBS})

add_executable(openings openings.c)
target_link_libraries(openings test-peer)

add_executable(closing closing.c rig.c)
target_link_libraries(closing test-peer pthread)

add_library(static-buffer MODULE static-buffer.c)
set_target_properties(static-buffer PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)

add_executable(spans spans.c ${CMAKE_SOURCE_DIR}/memory/unmapping/spans.c)
target_link_libraries(spans test-peer)

add_executable(open-far-from-libc open-far-from-libc.c)
target_link_libraries(open-far-from-libc ${CMAKE_DL_LIBS})
add_library(unmapping-module MODULE unmapping.c unmapping-races.c rig.c)
target_link_libraries(unmapping-module test-peer pthread ${CMAKE_DL_LIBS})
set_target_properties(unmapping-module PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
