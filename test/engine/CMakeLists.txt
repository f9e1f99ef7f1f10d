set(checks -fsanitize=address,undefined -fno-sanitize-recover=all)
add_executable(engine-test main.cpp scheduler_test.cpp ${CMAKE_SOURCE_DIR}/engine/qos/scheduler.cpp)
target_compile_options(engine-test PRIVATE -O0 ${checks} -DDOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_link_options(engine-test PRIVATE ${checks})
