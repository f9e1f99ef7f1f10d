// Included before every source of the container libraries. glibc 2.32 and 2.34 moved the thread
// functions into libc under new versions; binding the original ones keeps a library built here
// loadable in an image with glibc 2.28.
#ifndef VERBWAY_CLIENT_GLIBC_H
#define VERBWAY_CLIENT_GLIBC_H

#if defined(__x86_64__)
#define VW_FIRST_GLIBC "GLIBC_2.2.5"
#elif defined(__aarch64__)
#define VW_FIRST_GLIBC "GLIBC_2.17"
#endif

#ifdef VW_FIRST_GLIBC
#define VW_BIND_FIRST_VERSION(name) __asm__(".symver " #name "," #name "@" VW_FIRST_GLIBC)
VW_BIND_FIRST_VERSION(pthread_create);
VW_BIND_FIRST_VERSION(pthread_detach);
VW_BIND_FIRST_VERSION(pthread_getspecific);
VW_BIND_FIRST_VERSION(pthread_join);
VW_BIND_FIRST_VERSION(pthread_key_create);
VW_BIND_FIRST_VERSION(pthread_mutex_trylock);
VW_BIND_FIRST_VERSION(pthread_once);
VW_BIND_FIRST_VERSION(pthread_setspecific);
VW_BIND_FIRST_VERSION(pthread_sigmask);
VW_BIND_FIRST_VERSION(pthread_testcancel);
#endif

#endif
