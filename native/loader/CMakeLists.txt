# Both are loaded into every program of a container, whatever its C library.
add_library(verbway-audit MODULE audit.c static_tls.c)
add_library(verbway-paths MODULE paths.c)
foreach(target verbway-audit verbway-paths)
  set_target_properties(${target} PROPERTIES C_VISIBILITY_PRESET hidden)
  target_compile_options(${target} PRIVATE -U_FORTIFY_SOURCE)
endforeach()
# Before glibc 2.34, dlsym is in libdl.
target_link_options(verbway-paths PRIVATE -Wl,--push-state,--no-as-needed,-l:libdl.so.2,--pop-state)
target_compile_options(verbway-audit PRIVATE -ffreestanding -fno-stack-protector)
target_link_options(verbway-audit PRIVATE -nostdlib -Wl,--no-undefined)
