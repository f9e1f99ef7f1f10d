add_executable(policy-probe policy-probe.c)
target_link_libraries(policy-probe test-peer -l:librdmacm.so.1 pthread)
