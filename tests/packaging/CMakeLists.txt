# Other projects would have to be given a sanitizer's or a profiler's flags too.
if(NOT TESSERA_INSTALL OR NOT TESSERA_BUILD_PROGRAMS OR CMAKE_CXX_FLAGS_RELEASE MATCHES "-fsanitize|coverage")
  return()
endif()

foreach(way installed archived core fetched moved_headers without_root)
  add_test(NAME package-${way}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package_test.sh ${way} ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
  set_tests_properties(package-${way} PROPERTIES TIMEOUT 1200
    ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER};CMAKE_GENERATOR=Ninja;EIGEN=${TESSERA_EIGEN_INCLUDE_DIR}")
endforeach()
# They write the build folder's install_manifest.txt.
set_tests_properties(package-installed package-archived package-core PROPERTIES RESOURCE_LOCK install)
# It compiles the whole library, so it starts first.
set_tests_properties(package-fetched PROPERTIES COST 1000)
