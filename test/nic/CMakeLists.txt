add_executable(nic-test connection_test.cpp ../transport/main.cpp)
target_compile_options(nic-test PRIVATE -O0 -DDOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_link_libraries(nic-test verbway_engine)

foreach(program device-facts every-device shared-files)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} test-peer)
endforeach()

# The strict test device, and the program that sets up and disturbs its fabric.
add_library(strict-shared OBJECT strict/fabric.c strict/profiles.c strict/wire.c)
add_library(strict-device SHARED strict/device.c strict/queues.c)
target_link_libraries(strict-device strict-shared pthread)
target_link_options(strict-device PRIVATE LINKER:-Bsymbolic)
set_target_properties(strict-device PROPERTIES
  OUTPUT_NAME ibverbs SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/strict-device)
add_executable(strict-fabric strict/control.c)
target_link_libraries(strict-fabric strict-shared pthread)
