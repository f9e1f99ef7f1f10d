file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(verbway_addon MODULE ${sources})
target_include_directories(verbway_addon SYSTEM PRIVATE ${NODE_INCLUDE_DIR} ${NODE_ADDON_API_DIR})
target_compile_definitions(verbway_addon PRIVATE NAPI_VERSION=8 NAPI_CPP_EXCEPTIONS NODE_ADDON_API_DISABLE_DEPRECATED)
# No message passes through here, and napi.h is slow to compile: one unit, lightly optimised.
target_compile_options(verbway_addon PRIVATE -O1)
target_link_libraries(verbway_addon PRIVATE verbway_engine)
set_target_properties(verbway_addon PROPERTIES
  OUTPUT_NAME verbway PREFIX "" SUFFIX .node LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/addon
  CXX_VISIBILITY_PRESET hidden UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# Never built: it gives clang-tidy a compile command for each file of the unit.
add_library(verbway_addon_files OBJECT EXCLUDE_FROM_ALL ${sources})
target_include_directories(verbway_addon_files SYSTEM PRIVATE ${NODE_INCLUDE_DIR} ${NODE_ADDON_API_DIR})
target_compile_definitions(verbway_addon_files PRIVATE $<TARGET_PROPERTY:verbway_addon,COMPILE_DEFINITIONS>)
