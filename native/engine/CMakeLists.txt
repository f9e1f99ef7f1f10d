file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
# The transport's keys, for `mapped` memory.
set(keys ${CMAKE_SOURCE_DIR}/transport/keys.c ${CMAKE_SOURCE_DIR}/transport/table.c)
# The addon calls the OpenSSL that Node exports, since a second copy in the process would clash with it.
file(GLOB tls CONFIGURE_DEPENDS link/tls_*.cpp)
set_source_files_properties(${tls} PROPERTIES COMPILE_OPTIONS "-isystem;${NODE_INCLUDE_DIR}")
# The tests compile these again, with sanitizers.
set(plain ${sources})
list(REMOVE_ITEM plain ${tls})
set(VERBWAY_ENGINE_SOURCES ${plain} CACHE INTERNAL "")

find_package(Threads REQUIRED)
add_library(verbway_engine STATIC ${sources} ${keys})
# One translation unit lets the per-message path be inlined across files, and compiles faster.
file(GLOB core CONFIGURE_DEPENDS *.cpp ports/*.cpp routes/*.cpp)
set(parts ${sources})
list(REMOVE_ITEM parts ${core})
set_source_files_properties(${parts} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(verbway_engine PROPERTIES C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(verbway_engine PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
