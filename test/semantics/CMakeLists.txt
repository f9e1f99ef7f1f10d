file(GLOB cases CONFIGURE_DEPENDS *.c)
add_executable(semantics ${cases})
target_link_libraries(semantics test-peer pthread)
