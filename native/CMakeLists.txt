cmake_minimum_required(VERSION 3.16)
project(verbway C CXX)

option(VERBWAY_TESTS "Also build the programs under test/" OFF)
set(NODE_INCLUDE_DIR "" CACHE PATH "The folder that holds node_api.h")
set(NODE_ADDON_API_DIR "" CACHE PATH "The folder that holds napi.h")

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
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

file(GLOB parts CONFIGURE_DEPENDS RELATIVE ${VERBWAY_ROOT} ${VERBWAY_ROOT}/native/*/CMakeLists.txt)
if(VERBWAY_TESTS)
  file(GLOB test_parts CONFIGURE_DEPENDS RELATIVE ${VERBWAY_ROOT} ${VERBWAY_ROOT}/test/*/CMakeLists.txt)
  list(APPEND parts ${test_parts})
endif()
foreach(part ${parts})
  get_filename_component(folder ${part} DIRECTORY)
  add_subdirectory(${VERBWAY_ROOT}/${folder} ${CMAKE_BINARY_DIR}/parts/${folder})
endforeach()
