if(NOT TESSERA_BUILD_PROGRAMS)
  return()
endif()

# The tutorial's ```cpp blocks, in order, are one program. It is compiled again only when one of them changes.
set(page ${PROJECT_SOURCE_DIR}/docs/tutorial.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
file(READ ${page} rest)
set(source "// Made from docs/tutorial.md. Edit that instead.\n")
while(rest MATCHES "\n```cpp(\n.*)")
  string(FIND "${CMAKE_MATCH_1}" "\n```\n" end)
  string(SUBSTRING "${CMAKE_MATCH_1}" 0 ${end} block)
  string(SUBSTRING "${CMAKE_MATCH_1}" ${end} -1 rest)
  string(APPEND source "${block}\n")
endwhile()
set(program ${CMAKE_CURRENT_BINARY_DIR}/tutorial.cpp)
file(WRITE ${program}.new "${source}")
file(COPY_FILE ${program}.new ${program} ONLY_IF_DIFFERENT)

add_executable(tutorial ${program})
tessera_configure_target(tutorial)
target_link_libraries(tutorial PRIVATE tessera::tessera)
target_compile_options(tutorial PRIVATE -Og)
set_target_properties(tutorial PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

tessera_add_program_test(docs docs_test.cpp)
add_dependencies(test-docs tutorial)
target_compile_definitions(test-docs PRIVATE TESSERA_COMPILER="${CMAKE_CXX_COMPILER}"
  TESSERA_TUTORIAL="$<TARGET_FILE:tutorial>")
