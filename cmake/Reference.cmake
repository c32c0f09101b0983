# The target tessera-reference: Doxygen's pages for the public headers, in reference/api of the build folder.

find_program(TESSERA_DOXYGEN doxygen)
if(NOT TESSERA_DOXYGEN)
  return()
endif()

set(reference ${PROJECT_BINARY_DIR}/reference)
file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*.hpp)
add_custom_command(OUTPUT ${reference}/api/index.html
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${reference}
  COMMAND ${CMAKE_COMMAND} -E make_directory ${reference}
  # The pages link to ../docs, which is where an installation has the manual.
  COMMAND ${CMAKE_COMMAND} -E create_symlink ${PROJECT_SOURCE_DIR}/docs ${reference}/docs
  COMMAND ${CMAKE_COMMAND} -E env DOXYGEN_OUTPUT=${reference} TESSERA_VERSION=${PROJECT_VERSION}
    ${TESSERA_DOXYGEN} cmake/reference/Doxyfile
  DEPENDS ${headers} .doxygen cmake/reference/Doxyfile cmake/reference/filter.sed cmake/reference/index.dox
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMENT "Generating the API reference"
  VERBATIM)
add_custom_target(tessera-reference ALL DEPENDS ${reference}/api/index.html)
if(TARGET tessera-programs)
  add_dependencies(tessera-programs tessera-reference)
endif()
install(DIRECTORY ${reference}/api TYPE DOC OPTIONAL)  # scripts/quickstart does not build it.
