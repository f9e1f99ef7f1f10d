# How the transport's and the engine's tests are built. Unoptimised, because compiling them takes longer than running them.
include_guard(DIRECTORY)
set(checks -fsanitize=address,undefined -fno-sanitize-recover=all -DVERBWAY_SANITIZE -D_GLIBCXX_ASSERTIONS)
if(CMAKE_CROSSCOMPILING)
  # An emulator would have to keep track of all of ASan's shadow memory.
  list(TRANSFORM checks REPLACE "address," "")
endif()
file(GLOB transport CONFIGURE_DEPENDS ${CMAKE_SOURCE_DIR}/transport/*.c)
# The semantic suite covers it, and clang-tidy 14 misreads a va_list in a file that is compiled twice.
list(FILTER transport EXCLUDE REGEX transitions)
set(node ${CMAKE_CURRENT_LIST_DIR}/node.cpp)

# Writes one translation unit that includes all the others.
function(write_unit path)
  list(TRANSFORM ARGN REPLACE "(.+)" "#include \"\\1\"\n")
  string(JOIN "" unit ${ARGN})
  file(GENERATE OUTPUT ${path} CONTENT "${unit}")
endfunction()

# A doctest program of this folder's *_test.cpp, and the sources given.
function(add_unit_tests name)
  file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
  add_executable(${name} ${tests} ${ARGN})
  target_link_libraries(${name} PRIVATE hosted_transport)
endfunction()

# libFuzzer comes with clang only.
if(NOT CMAKE_CROSSCOMPILING)
  find_program(CLANGXX clang++)
endif()
set(fuzzed_transport ${CMAKE_BINARY_DIR}/fuzzed/libtransport.a)

# Compiles each source for libFuzzer, and lists the objects in `result`.
function(compile_fuzzed result)
  set(objects)
  get_filename_component(part ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  file(GLOB_RECURSE inputs CONFIGURE_DEPENDS *.h ../transport/*.h ${CMAKE_SOURCE_DIR}/abi/*.h
    ${CMAKE_SOURCE_DIR}/transport/*.h ${CMAKE_SOURCE_DIR}/${part}/*.h ${CMAKE_SOURCE_DIR}/${part}/*.cpp)
  foreach(source ${ARGN})
    get_filename_component(name ${source} NAME)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.fuzzed.o)
    set(language -std=gnu++20 -O0)
    if(name MATCHES "\\.c$")
      set(language -x c -std=gnu11 -O1)
    endif()
    add_custom_command(OUTPUT ${object} DEPENDS ${source} ${inputs}
      COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${CLANGXX} ${language} -g1 -fno-strict-aliasing -D_GNU_SOURCE
        -I${CMAKE_SOURCE_DIR} ${checks} -fsanitize=fuzzer-no-link -c ${source} -o ${object})
    list(APPEND objects ${object})
  endforeach()
  set(${result} ${objects} PARENT_SCOPE)
endfunction()

# A program NAME-fuzzer for each NAME_fuzzer.cpp of this folder, with the transport and the objects given.
function(add_fuzzers target)
  file(GLOB fuzzers CONFIGURE_DEPENDS *_fuzzer.cpp)
  foreach(source ${fuzzers})
    get_filename_component(name ${source} NAME_WE)
    string(REPLACE _ - name ${name})
    set(program ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${name})
    compile_fuzzed(object ${source})
    add_custom_command(OUTPUT ${program} DEPENDS ${object} ${ARGN} ${fuzzed_transport}
      COMMAND ${CLANGXX} ${checks} -fsanitize=fuzzer ${object} ${ARGN} ${fuzzed_transport} -o ${program})
    list(APPEND programs ${program})
  endforeach()
  add_custom_target(${target} ALL DEPENDS ${programs})
  add_dependencies(${target} fuzzed-transport)
endfunction()
