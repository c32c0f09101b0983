add_library(tessera-test-support STATIC support/main.cpp)
tessera_configure_target(tessera-test-support)
target_include_directories(tessera-test-support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tessera-test-support PUBLIC tessera::tessera Catch2::Catch2)
target_compile_options(tessera-test-support PRIVATE -O0)

# One Catch2 program, run from this folder so that it finds data/. Light optimisation keeps the build short.
function(tessera_add_test name)
  add_executable(test-${name} ${ARGN})
  tessera_configure_target(test-${name})
  target_link_libraries(test-${name} PRIVATE tessera-test-support)
  target_compile_options(test-${name} PRIVATE -Og)
  set_target_properties(test-${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  add_test(NAME ${name} COMMAND test-${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests)
endfunction()

add_subdirectory(cpu)
add_subdirectory(product)
add_subdirectory(io)
