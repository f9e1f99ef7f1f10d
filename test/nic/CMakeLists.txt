add_executable(nic-test connection_test.cpp ../transport/main.cpp)
target_compile_options(nic-test PRIVATE -O0 -DDOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_link_libraries(nic-test verbway_engine)

add_library(keep-mappings MODULE keep-mappings.c)
target_link_libraries(keep-mappings ${CMAKE_DL_LIBS})
set_target_properties(keep-mappings PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
