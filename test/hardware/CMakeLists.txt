add_executable(nvme-read nvme-read.c)
target_link_libraries(nvme-read test-peer -l:librdmacm.so.1)
