# Finds what a program that links tessera::core must link too. The build and the installed package both read this file,
# and each first defines tessera_find_package and tessera_lacks, which give up in its own way.

# For a library without a CMake file that can be used.
macro(tessera_find_library name upper header library)
  if(NOT TARGET tessera::${name})
    find_path(TESSERA_${upper}_INCLUDE_DIR ${header})
    find_library(TESSERA_${upper}_LIBRARY ${library})
    if(NOT TESSERA_${upper}_INCLUDE_DIR OR NOT TESSERA_${upper}_LIBRARY)
      tessera_lacks("${header} or lib${library} was not found. Install it, or add its prefix to CMAKE_PREFIX_PATH.")
    endif()
    add_library(tessera::${name} UNKNOWN IMPORTED)
    set_target_properties(tessera::${name} PROPERTIES
      IMPORTED_LOCATION ${TESSERA_${upper}_LIBRARY}
      INTERFACE_INCLUDE_DIRECTORIES ${TESSERA_${upper}_INCLUDE_DIR})
  endif()
endmacro()

tessera_find_package(Threads)
tessera_find_package(OpenMP COMPONENTS CXX)
tessera_find_package(fmt)
tessera_find_package(hwy)

# Debian's CMake file for oneDNN demands the OpenCL headers, which the CPU engine does not need.
tessera_find_library(dnnl DNNL oneapi/dnnl/dnnl.h dnnl)
tessera_find_library(re2 RE2 re2/re2.h re2)  # Debian has no CMake file for it.

if(TESSERA_WITH_MPI AND NOT TARGET MPI::MPI_CXX)
  tessera_find_package(MPI COMPONENTS CXX)
endif()
if(TESSERA_WITH_CUDA)
  tessera_find_package(CUDAToolkit 13)
endif()
