set(cases main.c streams.c waiting.c datagrams.c)
add_executable(rsocket-cases ${cases} rdma.c)
target_link_libraries(rsocket-cases -l:librdmacm.so.1 -l:libibverbs.so.1 pthread)
# The same expectations, of TCP and UDP.
add_executable(socket-cases ${cases})
target_compile_definitions(socket-cases PRIVATE ON_THE_KERNEL)
target_link_libraries(socket-cases pthread)

# Our rsockets alone, to be preloaded over rdma-core's libraries.
file(GLOB rsockets CONFIGURE_DEPENDS ${CMAKE_SOURCE_DIR}/rsockets/*.c)
add_library(rsockets-alone MODULE ${rsockets} alone.c)
set_target_properties(rsockets-alone PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
target_link_libraries(rsockets-alone -l:librdmacm.so.1 -l:libibverbs.so.1 pthread)
target_link_options(rsockets-alone PRIVATE LINKER:-Bsymbolic)

add_library(say-listening MODULE say-listening.c)
set_target_properties(say-listening PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
