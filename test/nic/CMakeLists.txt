add_executable(nic-test connection_test.cpp)
target_compile_options(nic-test PRIVATE -O0 -DDOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_link_libraries(nic-test verbway_engine)
