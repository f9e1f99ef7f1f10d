add_executable(open-device-dlopen open-device.c)
target_link_libraries(open-device-dlopen PRIVATE ${CMAKE_DL_LIBS})

# DT_RPATH, as conda's programs have it, comes before LD_LIBRARY_PATH.
add_executable(open-device-rpath open-device.c)
target_link_libraries(open-device-rpath PRIVATE ${CMAKE_DL_LIBS} -Wl,--no-as-needed -libverbs)
target_link_options(open-device-rpath PRIVATE -Wl,--disable-new-dtags,-rpath,/opt/private)

add_executable(in-sandbox in-sandbox.c)
