// A library with nothing but a name: see CMakeLists.txt.
typedef int vw_nothing;
