# Finds each third-party library, here or in CoreLibraries.cmake and FileLibraries.cmake. Releases are told apart by what
# their headers have.

set(MPI_CXX_SKIP_MPICXX ON)  # Only the C interface is used.
if(NOT DEFINED TESSERA_WITH_MPI)
  find_package(MPI COMPONENTS CXX)
endif()
option(TESSERA_WITH_MPI "Run ranks as the processes of mpirun" ${MPI_CXX_FOUND})

macro(tessera_find_package)
  find_package(${ARGV} REQUIRED)
endmacro()
macro(tessera_lacks reason)
  message(FATAL_ERROR "${reason}")
endmacro()
include(${CMAKE_CURRENT_LIST_DIR}/CoreLibraries.cmake)

function(tessera_find_headers name header)
  string(TOUPPER ${name} upper)
  find_path(TESSERA_${upper}_INCLUDE_DIR ${header} PATH_SUFFIXES ${ARGN} REQUIRED)
  add_library(tessera::${name} INTERFACE IMPORTED)
  target_include_directories(tessera::${name} INTERFACE ${TESSERA_${upper}_INCLUDE_DIR})
endfunction()

# The tests need only NVIDIA's headers, to run the CUDA back end on a CPU. NCCL and cuDNN are loaded at run time.
if(TESSERA_BUILD_TESTS AND NOT TESSERA_WITH_CUDA)
  find_package(CUDAToolkit 13 QUIET)
endif()
if(CUDAToolkit_FOUND)
  find_path(TESSERA_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
endif()
if(CUDAToolkit_FOUND AND TESSERA_NCCL_INCLUDE_DIR)
  add_library(tessera::cuda-headers INTERFACE IMPORTED)
  target_include_directories(tessera::cuda-headers INTERFACE ${CUDAToolkit_INCLUDE_DIRS} ${TESSERA_NCCL_INCLUDE_DIR})
endif()
if(TESSERA_WITH_CUDA)
  if(NOT TESSERA_NCCL_INCLUDE_DIR)
    message(FATAL_ERROR "nccl.h was not found. Install NCCL's headers, or set TESSERA_NCCL_INCLUDE_DIR.")
  endif()
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  endif()
  enable_language(CUDA)
  set(TESSERA_CUDA_TARGETS
    -gencode=arch=compute_90a,code=sm_90a -gencode=arch=compute_80,code=compute_80
    CACHE STRING "What our own kernels are compiled for. The driver compiles the second for any GPU but Hopper.")
  find_path(TESSERA_CUTLASS_INCLUDE_DIR cutlass/detail/blockwise_scale_layout.hpp)
  find_path(TESSERA_CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h)
  find_path(TESSERA_CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  foreach(part CUTLASS CUDNN_FRONTEND CUDNN)
    if(NOT TESSERA_${part}_INCLUDE_DIR)
      message(WARNING "TESSERA_${part}_INCLUDE_DIR was not found, so cuBLASLt does that work, more slowly.")
    endif()
  endforeach()
endif()

if(TESSERA_CORE_ONLY)
  return()
endif()

if(NOT DEFINED TESSERA_WITH_CURL)
  find_package(CURL)
endif()
option(TESSERA_WITH_CURL "Download models from the hub" ${CURL_FOUND})

if(NOT DEFINED TESSERA_WITH_PARQUET)
  # A Python environment on the PATH often has one, which does not link with the system's libraries.
  find_package(Parquet CONFIG QUIET NO_SYSTEM_ENVIRONMENT_PATH)
  if(TARGET Parquet::parquet_shared)
    # Older releases cannot limit the memory that a file takes.
    try_compile(TESSERA_PARQUET_WORKS SOURCE_FROM_CONTENT parquet.cpp [[
      #include <arrow/memory_pool.h>
      int main() { return arrow::CappedMemoryPool(arrow::system_memory_pool(), 1).bytes_allocated() != 0; }
    ]] CXX_STANDARD 20 LINK_LIBRARIES Parquet::parquet_shared)
  endif()
endif()
option(TESSERA_WITH_PARQUET "Read Parquet tables" ${TESSERA_PARQUET_WORKS})

include(${CMAKE_CURRENT_LIST_DIR}/FileLibraries.cmake)

# These are compiled in from their headers, so consumers have nothing more to link.
tessera_find_headers(json nlohmann/json.hpp)
tessera_find_headers(xxhash xxhash.h)

if(TESSERA_BUILD_PROGRAMS)
  find_package(CLI11 REQUIRED)
  tessera_find_headers(eigen Eigen/Core eigen3)
endif()
if(TESSERA_BUILD_TESTS)
  find_package(Catch2 REQUIRED)
  tessera_find_headers(dlpack dlpack/dlpack.h)
  find_package(PkgConfig QUIET)
  if(PkgConfig_FOUND)
    pkg_check_modules(httplib QUIET IMPORTED_TARGET cpp-httplib)
  endif()
  if(httplib_FOUND)
    add_library(httplib::httplib ALIAS PkgConfig::httplib)
  else()
    find_package(httplib QUIET CONFIG)  # conda-forge's is a header, and Debian's a library.
  endif()
  find_package(boost_context QUIET CONFIG)
endif()
