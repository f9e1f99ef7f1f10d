# The engine again, as one unit for each sanitizer.
set(engine ${VERBWAY_ENGINE_SOURCES})
list(TRANSFORM engine REPLACE "(.+)" "#include \"\\1\"\n")
string(JOIN "" unit ${engine})
set(whole ${CMAKE_CURRENT_BINARY_DIR}/whole_engine.cpp)
file(GENERATE OUTPUT ${whole} CONTENT "${unit}")

set(checks -fsanitize=address,undefined -fno-sanitize-recover=all -DVERBWAY_SANITIZE -D_GLIBCXX_ASSERTIONS)
file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
add_executable(engine-test main.cpp ${tests} ${whole})
target_compile_options(engine-test PRIVATE -O0 ${checks} -DDOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_link_options(engine-test PRIVATE ${checks} -pthread)

add_executable(engine-threads threads.cpp ${whole})
target_compile_options(engine-threads PRIVATE -O0 -fsanitize=thread -Wno-tsan)
target_link_options(engine-threads PRIVATE -fsanitize=thread -pthread)

# libFuzzer comes with clang only.
find_program(CLANGXX clang++)
if(CLANGXX)
  set(clang ${CLANGXX} -std=gnu++20 -O1 -g1 -I${CMAKE_SOURCE_DIR} ${checks})
  file(GLOB_RECURSE inputs CONFIGURE_DEPENDS ${CMAKE_SOURCE_DIR}/abi/*.h ${CMAKE_SOURCE_DIR}/engine/*.h *.h)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/whole_engine_fuzzed.o)
  add_custom_command(OUTPUT ${object} DEPENDS ${whole} ${VERBWAY_ENGINE_SOURCES} ${inputs}
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${clang} -fsanitize=fuzzer-no-link -c ${whole} -o ${object})
  file(GLOB fuzzers CONFIGURE_DEPENDS *_fuzzer.cpp)
  foreach(source ${fuzzers})
    get_filename_component(name ${source} NAME_WE)
    string(REPLACE _ - name ${name})
    set(program ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${name})
    add_custom_command(OUTPUT ${program} DEPENDS ${source} ${object}
      COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${clang} -fsanitize=fuzzer-no-link -c ${source} -o ${name}.o
      COMMAND ${clang} -fsanitize=fuzzer ${name}.o ${object} -o ${program})
    list(APPEND programs ${program})
  endforeach()
  add_custom_target(fuzzers ALL DEPENDS ${programs})
endif()
