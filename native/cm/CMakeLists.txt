file(GLOB sources CONFIGURE_DEPENDS *.c ../rsockets/*.c)
set(version_script ${CMAKE_CURRENT_SOURCE_DIR}/librdmacm.map)

add_library(rdmacm SHARED ${sources})
set_target_properties(rdmacm PROPERTIES SOVERSION 1 LINK_DEPENDS ${version_script})
# nodelete: the event thread outlives a dlclose.
target_link_options(rdmacm PRIVATE
  LINKER:--version-script=${version_script},-Bsymbolic-functions,-z,defs,-z,nodelete)
target_link_libraries(rdmacm PRIVATE ibverbs)
