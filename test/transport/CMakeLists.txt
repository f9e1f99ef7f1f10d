include(sanitized.cmake)

add_library(hosted_transport STATIC main.cpp ${node} ${transport})
target_compile_options(hosted_transport PUBLIC -O0 ${checks} -DDOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_link_options(hosted_transport PUBLIC ${checks} -pthread)
add_unit_tests(transport-test)

if(CLANGXX)
  compile_fuzzed(objects ${node} ${transport})
  file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/fuzzed)
  add_custom_command(OUTPUT ${fuzzed_transport} DEPENDS ${objects}
    COMMAND ${CMAKE_COMMAND} -E remove ${fuzzed_transport}
    COMMAND ${CMAKE_AR} rcs ${fuzzed_transport} ${objects})
  add_custom_target(fuzzed-transport DEPENDS ${fuzzed_transport})
  add_fuzzers(transport-fuzzers)
endif()
