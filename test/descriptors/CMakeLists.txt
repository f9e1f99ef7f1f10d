add_executable(send-lingering send-lingering.c)
add_library(no-passrights MODULE no-passrights.c)
set_target_properties(no-passrights PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
