// For the library that is preloaded where there are no mounts: dlsym, at a version that every glibc has.
#pragma once

#include <dlfcn.h>

#if defined(__x86_64__)
__asm__(".symver dlsym, dlsym@GLIBC_2.2.5");
#elif defined(__aarch64__)
__asm__(".symver dlsym, dlsym@GLIBC_2.17");
#endif
