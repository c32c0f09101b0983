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

set(prefix "${CMAKE_CURRENT_BINARY_DIR}/installed here")
tessera_add_program_test(docs docs_test.cpp guides_test.cpp links_test.cpp)
add_dependencies(test-docs tutorial)
target_compile_definitions(test-docs PRIVATE TESSERA_COMPILER="${CMAKE_CXX_COMPILER}"
  TESSERA_TUTORIAL="$<TARGET_FILE:tutorial>" TESSERA_PREFIX="${prefix}" ${mpirun_definition})

# The rest needs an installed package. The guides' projects would have to be given a sanitizer's or a profiler's flags.
if(NOT TESSERA_INSTALL OR CMAKE_CXX_FLAGS_RELEASE MATCHES "-fsanitize|coverage")
  return()
endif()

add_test(NAME docs-install COMMAND sh -c [[rm -rf "$2" && "$0" --install "$1" --prefix "$2" >/dev/null]]
  ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR} ${prefix})
set_tests_properties(docs-install PROPERTIES FIXTURES_SETUP installed RESOURCE_LOCK install TIMEOUT 300)

function(tessera_add_installed_test name cases)
  add_test(NAME ${name} COMMAND test-docs ${cases} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests)
  set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED installed TIMEOUT 900
    ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER};CMAKE_GENERATOR=Ninja;${ARGN}")
endfunction()

tessera_add_installed_test(docs-installed-links [installed])
if(TARGET tessera-reference)
  tessera_add_installed_test(docs-reference [reference])
endif()

tessera_add_installed_test(docs-readme [follow] TESSERA_PAGE=README.md)
file(GLOB guides CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/docs/guides/*.md)
foreach(guide IN LISTS guides)
  cmake_path(GET guide STEM name)
  tessera_add_installed_test(guide-${name} [follow] TESSERA_PAGE=${guide})
endforeach()
