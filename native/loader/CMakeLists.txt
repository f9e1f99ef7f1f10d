# Both are loaded into every program of a container, whatever its C library.
add_library(verbway-audit MODULE audit.c static_tls.c)
add_library(verbway-paths MODULE paths.c)
foreach(target verbway-audit verbway-paths)
  set_target_properties(${target} PROPERTIES C_VISIBILITY_PRESET hidden)
  # In two words, or CMake drops it as a repeat of the one before the whole build's level.
  target_compile_options(${target} PRIVATE "SHELL:-U _FORTIFY_SOURCE" -fno-sanitize=all)
  target_link_options(${target} PRIVATE -fno-sanitize=all)
endforeach()
# Before glibc 2.34, dlsym is in libdl.
target_link_options(verbway-paths PRIVATE -Wl,--push-state,--no-as-needed,-l:libdl.so.2,--pop-state)
target_compile_options(verbway-audit PRIVATE -ffreestanding -fno-stack-protector)
target_link_options(verbway-audit PRIVATE -nostdlib -Wl,--no-undefined)
