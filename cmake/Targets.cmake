# Settings shared by every target of this project.

function(tessera_configure_target target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -Wno-missing-field-initializers
    $<$<BOOL:${TESSERA_WARNINGS_AS_ERRORS}>:-Werror>)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    # g++ 12 reports an overlap inside std::string whenever a literal is put before a temporary.
    target_compile_options(${target} PRIVATE -Wno-restrict)
  endif()
endfunction()

# A program that links the library. The target `tessera-programs` builds them all.
function(tessera_add_program target)
  add_executable(${target} ${ARGN})
  tessera_configure_target(${target})
  target_link_libraries(${target} PRIVATE tessera::tessera)
  if(NOT TARGET tessera-programs)
    add_custom_target(tessera-programs)
  endif()
  add_dependencies(tessera-programs ${target})
endfunction()
