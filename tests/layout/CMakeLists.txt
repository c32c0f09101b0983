tessera_add_test(layout layers_test.cpp layout_test.cpp)

tessera_add_program_test(headers headers_test.cpp)
if(TARGET test-headers)
  target_compile_definitions(test-headers PRIVATE TESSERA_COMPILER="${CMAKE_CXX_COMPILER}")
endif()
