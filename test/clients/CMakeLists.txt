add_library(map-memory MODULE map-memory.c)
target_include_directories(map-memory SYSTEM PRIVATE ${NODE_INCLUDE_DIR})
set_target_properties(map-memory PROPERTIES PREFIX "" SUFFIX ".node" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)

add_executable(puppet puppet.c)
target_link_libraries(puppet test-peer)
