foreach(sanitizer address thread)
  add_executable(loopback-write-${sanitizer} loopback-write.c)
  target_compile_options(loopback-write-${sanitizer} PRIVATE -fsanitize=${sanitizer})
  # The system's libibverbs, as for any user's program.
  target_link_options(loopback-write-${sanitizer} PRIVATE -fsanitize=${sanitizer})
  target_link_libraries(loopback-write-${sanitizer} PRIVATE -libverbs -pthread)
endforeach()

add_executable(loopback-write loopback-write.c)
target_link_libraries(loopback-write PRIVATE -libverbs -pthread)

add_executable(gid-changes gid-changes.c)
target_link_libraries(gid-changes PRIVATE -libverbs)
