add_executable(verbway-launch launch.c mounts.c)
add_executable(verbway-inject inject.c mounts.c)
add_executable(verbway-addresses addresses.c mounts.c)
