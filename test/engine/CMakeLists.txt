include(../transport/sanitized.cmake)

# The engine again, as one unit for each sanitizer.
set(engine ${CMAKE_CURRENT_BINARY_DIR}/whole_engine.cpp)
write_unit(${engine} ${VERBWAY_ENGINE_SOURCES})

find_package(OpenSSL REQUIRED)
file(GLOB tls CONFIGURE_DEPENDS ${CMAKE_SOURCE_DIR}/engine/link/tls_*.cpp)
add_unit_tests(engine-test ${engine} ${tls})
target_link_libraries(engine-test PRIVATE OpenSSL::SSL)

add_executable(engine-threads threads.cpp ${engine} ${node} ${transport})
target_compile_options(engine-threads PRIVATE -O0 -fsanitize=thread -Wno-tsan)
target_link_options(engine-threads PRIVATE -fsanitize=thread -pthread)

if(CLANGXX)
  compile_fuzzed(objects ${engine})
  add_fuzzers(engine-fuzzers ${objects})
endif()
