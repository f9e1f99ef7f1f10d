file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
# The transport's keys, for `mapped` memory.
set(keys ${CMAKE_SOURCE_DIR}/transport/keys.c ${CMAKE_SOURCE_DIR}/transport/table.c)
# The tests compile these again, with sanitizers.
set(VERBWAY_ENGINE_SOURCES ${sources} CACHE INTERNAL "")

find_package(Threads REQUIRED)
add_library(verbway_engine STATIC ${sources} ${keys})
# One translation unit lets the per-message path be inlined across files, and compiles faster.
file(GLOB core CONFIGURE_DEPENDS *.cpp ports/*.cpp routes/*.cpp)
set(parts ${sources})
list(REMOVE_ITEM parts ${core})
set_source_files_properties(${parts} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(verbway_engine PROPERTIES C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(verbway_engine PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
