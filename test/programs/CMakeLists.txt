add_library(stock-aid MODULE stock-aid.c)
target_link_libraries(stock-aid PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(stock-aid PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
