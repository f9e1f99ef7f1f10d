add_executable(nccl-style nccl-style.c)
target_link_libraries(nccl-style dl pthread)

find_library(GLOO_LIBRARY gloo)
if(GLOO_LIBRARY AND NOT CMAKE_CROSSCOMPILING)
  add_executable(gloo-device gloo-device.cpp)
  target_link_libraries(gloo-device ${GLOO_LIBRARY})
endif()

add_executable(features features.c)
target_link_libraries(features test-peer)

add_executable(library-cases library-cases.c)
target_link_libraries(library-cases test-peer pthread)

# The guarded accesses on their own: the portable ones, and this processor's where it has some.
foreach(kind portable ${CMAKE_SYSTEM_PROCESSOR})
  set(accesses ${CMAKE_SOURCE_DIR}/memory/guard_${kind}.c)
  if(EXISTS ${accesses})
    add_executable(guard-${kind} guard-cases.c ${accesses} ${CMAKE_SOURCE_DIR}/memory/guard.c ${CMAKE_SOURCE_DIR}/memory/range.c
      ${CMAKE_SOURCE_DIR}/memory/mappings.c)
    target_link_libraries(guard-${kind} test-peer pthread)
  endif()
endforeach()

add_executable(verbs-walk walk.c walk-states.c walk-objects.c walk-transfer.c)
target_link_libraries(verbs-walk test-peer)

include(open-mpi.cmake)
add_mpi_program(mpi-checks)
