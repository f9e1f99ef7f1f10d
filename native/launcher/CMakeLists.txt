add_executable(verbway-launch launch.c mounts.c namespace.c preload.c)
add_executable(verbway-inject inject.c mounts.c preload.c)
add_executable(verbway-addresses addresses.c mounts.c network.c)
add_executable(verbway-watch watch.c hold.c mounts.c network.c users.c)

add_library(verbway-exec MODULE exec.c inherited.c)
target_include_directories(verbway-exec SYSTEM PRIVATE ${NODE_INCLUDE_DIR})
target_compile_definitions(verbway-exec PRIVATE NAPI_VERSION=8)
# `verbway run` itself never runs under a sanitizer.
target_compile_options(verbway-exec PRIVATE -fno-sanitize=all)
target_link_options(verbway-exec PRIVATE -fno-sanitize=all)
set_target_properties(verbway-exec PROPERTIES
  PREFIX "" SUFFIX .node LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/addon C_VISIBILITY_PRESET hidden)
add_dependencies(verbway-launch verbway-exec verbway-watch)
