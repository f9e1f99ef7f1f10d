include(../transport/sanitized.cmake)

# The engine again, as one unit for each sanitizer.
set(engine ${CMAKE_CURRENT_BINARY_DIR}/whole_engine.cpp)
write_unit(${engine} ${VERBWAY_ENGINE_SOURCES})

add_unit_tests(engine-test ${engine})

add_executable(engine-threads threads.cpp ${engine} ${node} ${transport})
target_compile_options(engine-threads PRIVATE -O0 -fsanitize=thread -Wno-tsan)
target_link_options(engine-threads PRIVATE -fsanitize=thread -pthread)

if(CLANGXX)
  compile_fuzzed(objects ${engine})
  add_fuzzers(engine-fuzzers ${objects})
endif()
