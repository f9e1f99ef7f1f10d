cmake_minimum_required(VERSION 3.16)
project(verbway C CXX)

option(VERBWAY_TESTS "Also build the programs under test/" OFF)
option(VERBWAY_SANITIZE "Build under ASan and UBSan, for the tests" OFF)
set(NODE_INCLUDE_DIR "" CACHE PATH "The folder that holds node_api.h")
set(NODE_ADDON_API_DIR "" CACHE PATH "The folder that holds napi.h")

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include(CheckPIESupported)
check_pie_supported()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
# Programs find our libraries as users' programs do: through the container's wiring.
set(CMAKE_SKIP_RPATH ON)

get_filename_component(VERBWAY_ROOT ${CMAKE_SOURCE_DIR} DIRECTORY)
# Ring bytes are read as several types, and with type-based aliasing GCC 12 can make an intrusive list's loop endless.
add_compile_options(-O2 -g1 -Wall -Wextra -fno-strict-aliasing)
add_compile_definitions(_GNU_SOURCE)
include_directories(${CMAKE_SOURCE_DIR} ${CMAKE_BINARY_DIR}/generated)

# Adds each folder under `top` that has a CMakeLists.txt. The options given hold for all of their targets.
function(add_parts top compile_options link_options)
  get_directory_property(common COMPILE_OPTIONS)
  set_directory_properties(PROPERTIES COMPILE_OPTIONS "${common};${compile_options}" LINK_OPTIONS "${link_options}")
  file(GLOB parts CONFIGURE_DEPENDS RELATIVE ${VERBWAY_ROOT} ${VERBWAY_ROOT}/${top}/*/CMakeLists.txt)
  foreach(part ${parts})
    get_filename_component(folder ${part} DIRECTORY)
    add_subdirectory(${VERBWAY_ROOT}/${folder} ${CMAKE_BINARY_DIR}/parts/${folder})
  endforeach()
  set_directory_properties(PROPERTIES COMPILE_OPTIONS "${common}")
endfunction()

set(hardening -fstack-protector-strong -fstack-clash-protection -D_GLIBCXX_ASSERTIONS)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  list(APPEND hardening -fcf-protection=full)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  list(APPEND hardening -mbranch-protection=standard)
endif()

# Level 3 needs glibc 2.35 and GCC 12, and older ones warn. Some compilers set a level of their own.
include(CheckCSourceCompiles)
set(CMAKE_REQUIRED_FLAGS "-O2 -Werror -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3")
check_c_source_compiles("#include <string.h>\nint main(void) { return 0; }" HAS_FORTIFY_3)
unset(CMAKE_REQUIRED_FLAGS)
list(APPEND hardening -U_FORTIFY_SOURCE)

if(VERBWAY_SANITIZE)
  # Not fortified: ASan does not see into the checked variants of libc's functions.
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_parts(native "${hardening};${sanitizers};-fno-omit-frame-pointer;-DVERBWAY_SANITIZE" "${sanitizers}")
else()
  add_parts(native "${hardening};-D_FORTIFY_SOURCE=$<IF:$<BOOL:${HAS_FORTIFY_3}>,3,2>"
    "LINKER:-z,relro,-z,now,-z,noexecstack")
endif()
if(VERBWAY_TESTS AND CMAKE_CROSSCOMPILING)
  # The only ones that need nothing but the compiler's own libraries.
  add_subdirectory(${VERBWAY_ROOT}/test/transport ${CMAKE_BINARY_DIR}/parts/test/transport)
elseif(VERBWAY_TESTS)
  add_parts(test "" "")
endif()
