foreach(program cm-shell cm-churn cm-parting cm-script)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} -l:librdmacm.so.1 -l:libibverbs.so.1)
endforeach()
