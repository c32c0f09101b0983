# Settings shared by every target of this project.

function(tessera_configure_target target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF)
  set(warnings -Wall -Wextra -Wshadow -Wno-missing-field-initializers $<$<BOOL:${TESSERA_WARNINGS_AS_ERRORS}>:-Werror>)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    # g++ 12 reports an overlap inside std::string whenever a literal is put before a temporary.
    list(APPEND warnings -Wno-restrict)
  elseif(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    # clang 19 reports that libstdc++ 12's stable_sort calls a deprecated function. g++ still checks tessera's own calls.
    list(APPEND warnings -Wno-deprecated-declarations)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${warnings}>")
endfunction()

# For a target with .cu files. Each file names its own architectures, which CMake 3.25 cannot spell.
function(tessera_configure_cuda target)
  set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES OFF CUDA_RUNTIME_LIBRARY Shared)
  set(options -std=c++20 --expt-relaxed-constexpr $<$<BOOL:${TESSERA_WARNINGS_AS_ERRORS}>:-Werror=all-warnings>)
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${options}>")
endfunction()

# Compiles a target's sources folder by folder, since headers cost more than most of the files that include them. Names
# in anonymous namespaces must therefore be unique within a folder. Highway's kernels include themselves, and stay apart.
function(tessera_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  get_target_property(home ${target} SOURCE_DIR)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${home})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    file(STRINGS ${source} per_instruction_set REGEX "hwy/foreach_target")
    if(NOT per_instruction_set)
      set_source_files_properties(${source} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()

# The .cpp files that lie directly in some folders.
function(tessera_glob variable)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB files CONFIGURE_DEPENDS ${patterns})
  set(${variable} ${files} PARENT_SCOPE)
endfunction()

# A part of a library with compiler options of its own.
function(tessera_add_part library target)
  add_library(${target} OBJECT ${ARGN})
  tessera_configure_target(${target})
  tessera_compile_by_folder(${target})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PRIVATE fmt::fmt)
  target_sources(${library} PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

# The current folder, as a part of the core that loops over elements.
# It is optimised even in a project that names no build type.
function(tessera_add_kernels target)
  tessera_glob(sources ${CMAKE_CURRENT_SOURCE_DIR})
  tessera_add_part(tessera-core ${target} ${sources})
  target_link_libraries(${target} PRIVATE OpenMP::OpenMP_CXX hwy::hwy tessera::dnnl)
  target_compile_options(${target} PRIVATE "$<$<CONFIG:>:-O3;-DNDEBUG>")
endfunction()

# A program that links the library. The target `tessera-programs` builds them all.
function(tessera_add_program target)
  add_executable(${target} ${ARGN})
  tessera_configure_target(${target})
  tessera_compile_by_folder(${target})
  target_link_libraries(${target} PRIVATE tessera::tessera)
  if(NOT TARGET tessera-programs)
    add_custom_target(tessera-programs)
  endif()
  add_dependencies(tessera-programs ${target})
endfunction()
