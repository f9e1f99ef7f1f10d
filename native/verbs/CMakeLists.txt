# libibverbs.so.1. Libraries that link the target `ibverbs` inherit its glibc symbol versions.
file(GLOB sources CONFIGURE_DEPENDS *.c ../session/*.c ../transport/*.c ../memory/*.c ../memory/*/*.c ../client/*.c)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  list(FILTER sources EXCLUDE REGEX "/guard_portable\\.c$")
else()
  list(FILTER sources EXCLUDE REGEX "/guard_x86_64\\.c$")
endif()

# Providers such as libmlx5 ask for the private version of their own rdma-core release.
set(PRIVATE_VERSION_NODES "")
foreach(release RANGE 17 129)
  string(APPEND PRIVATE_VERSION_NODES "IBVERBS_PRIVATE_${release} {};\n")
endforeach()
configure_file(libibverbs.map.in libibverbs.map @ONLY)
set(version_script ${CMAKE_CURRENT_BINARY_DIR}/libibverbs.map)

add_library(ibverbs SHARED ${sources})
set_target_properties(ibverbs PROPERTIES SOVERSION 1 C_VISIBILITY_PRESET hidden LINK_DEPENDS ${version_script})
# One translation unit lets the per-message path be inlined across files.
file(GLOB per_message CONFIGURE_DEPENDS post.c poll.c builder.c ../session/*.c ../transport/*.c)
list(REMOVE_ITEM sources ${per_message})
set_source_files_properties(${sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(ibverbs PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(ibverbs
  PUBLIC -include${CMAKE_SOURCE_DIR}/client/glibc.h
  # Keeps loops from becoming calls of memcpy: see guard.h.
  PRIVATE -fno-builtin)
# nodelete: the progress thread, the fault handlers and glibc's diverted calls outlive a dlclose.
target_link_options(ibverbs PRIVATE
  LINKER:--version-script=${version_script},-Bsymbolic-functions,-z,defs,-z,nodelete
  # See session/allocation.c.
  LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=free)
# Before glibc 2.34, threads are in a library of their own.
target_link_libraries(ibverbs PUBLIC -Wl,--push-state,--no-as-needed,-l:libpthread.so.0,--pop-state)
