# The one place where each third-party library is found.

find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)

# Debian's CMake file for oneDNN demands the OpenCL headers, which the CPU engine does not need.
find_path(TESSERA_DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h REQUIRED)
find_library(TESSERA_DNNL_LIBRARY dnnl REQUIRED)
add_library(tessera::dnnl UNKNOWN IMPORTED)
set_target_properties(tessera::dnnl PROPERTIES
  IMPORTED_LOCATION ${TESSERA_DNNL_LIBRARY}
  INTERFACE_INCLUDE_DIRECTORIES ${TESSERA_DNNL_INCLUDE_DIR})

# xxHash is compiled in from its header, so consumers have nothing more to link.
find_path(TESSERA_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
add_library(tessera::xxhash INTERFACE IMPORTED)
target_include_directories(tessera::xxhash INTERFACE ${TESSERA_XXHASH_INCLUDE_DIR})

set(MPI_CXX_SKIP_MPICXX ON)  # Only the C interface is used.
if(NOT DEFINED TESSERA_WITH_MPI)
  find_package(MPI COMPONENTS CXX)
endif()
option(TESSERA_WITH_MPI "Run ranks as the processes of mpirun" ${MPI_CXX_FOUND})
if(TESSERA_WITH_MPI AND NOT TARGET MPI::MPI_CXX)
  find_package(MPI REQUIRED COMPONENTS CXX)
endif()

# The tests need only NVIDIA's headers, to run the CUDA back end on a CPU. NCCL and cuDNN are loaded at run time.
if(TESSERA_WITH_CUDA)
  find_package(CUDAToolkit 13 REQUIRED)
elseif(TESSERA_BUILD_TESTS)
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

if(TESSERA_BUILD_PROGRAMS)
  find_package(CLI11 REQUIRED)
  find_package(Eigen3 REQUIRED NO_MODULE)
endif()
if(TESSERA_BUILD_TESTS)
  find_package(Catch2 REQUIRED)
  find_package(boost_context QUIET CONFIG)
endif()
