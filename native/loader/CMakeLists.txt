# These are loaded into every program of a container, whatever its C library.
add_library(verbway-audit MODULE audit.c static_tls.c valgrind.c)
add_library(verbway-defaults MODULE defaults.c)
add_library(verbway-paths MODULE paths.c defaults.c exec.c)

# A preloaded library answers to its soname, and dlsym goes on into what it needs. So these serve dlopen("libNAME.so").
foreach(name ibverbs rdmacm)
  add_library(verbway-${name}-alias MODULE alias.c)
  target_link_options(verbway-${name}-alias PRIVATE LINKER:-soname,lib${name}.so,--no-as-needed)
  target_link_libraries(verbway-${name}-alias PRIVATE ${name})
endforeach()

set(bare verbway-audit verbway-defaults verbway-ibverbs-alias verbway-rdmacm-alias)
foreach(target ${bare} verbway-paths)
  set_target_properties(${target} PROPERTIES C_VISIBILITY_PRESET hidden)
  # In two words, or CMake drops it as a repeat of the one before the whole build's level.
  target_compile_options(${target} PRIVATE "SHELL:-U _FORTIFY_SOURCE" -fno-sanitize=all)
  target_link_options(${target} PRIVATE -fno-sanitize=all)
endforeach()
foreach(target ${bare})
  target_compile_options(${target} PRIVATE -ffreestanding -fno-stack-protector)
  target_link_options(${target} PRIVATE -nostdlib -Wl,--no-undefined)
endforeach()
# Before glibc 2.34, dlsym is in libdl.
target_link_options(verbway-paths PRIVATE -Wl,--push-state,--no-as-needed,-l:libdl.so.2,--pop-state)
add_dependencies(verbway-audit verbway-defaults verbway-ibverbs-alias verbway-rdmacm-alias)

# See preloading.h. Running containers keep their list, so a name on it must last.
configure_file(ld.so.preload ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/ld.so.preload COPYONLY)
file(CREATE_LINK . ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libasan.so-follows SYMBOLIC)
