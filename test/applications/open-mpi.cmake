# Programs for the system's Open MPI, which are left out where there is none.
include_guard(DIRECTORY)
find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
  pkg_check_modules(OPEN_MPI QUIET IMPORTED_TARGET ompi-c)
endif()

function(add_mpi_program name)
  if(OPEN_MPI_FOUND)
    add_executable(${name} ${name}.c)
    target_link_libraries(${name} PkgConfig::OPEN_MPI)
  endif()
endfunction()
