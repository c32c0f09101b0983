if(NOT TESSERA_WITH_CUDA)
  target_sources(tessera-core PRIVATE absent.cpp)
  return()
endif()

include(sources.cmake)
tessera_join_sources(${CMAKE_CURRENT_BINARY_DIR}/host.cpp ${tessera_cuda_host_sources})
tessera_join_sources(${CMAKE_CURRENT_BINARY_DIR}/kernels.cu ${tessera_cuda_kernel_sources})

# A target of its own, so that the rest of the library compiles as it does without CUDA.
add_library(tessera-cuda OBJECT ${CMAKE_CURRENT_BINARY_DIR}/host.cpp ${CMAKE_CURRENT_BINARY_DIR}/kernels.cu)
tessera_configure_target(tessera-cuda)
tessera_configure_cuda(tessera-cuda)
set_target_properties(tessera-cuda PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(tessera-cuda PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tessera-cuda PRIVATE fmt::fmt tessera::cuda-headers)
# Host code only starts kernels.
target_compile_options(tessera-cuda PRIVATE $<$<AND:$<CONFIG:Release>,$<COMPILE_LANGUAGE:CXX>>:-O1>)
# A kernel that spills, or keeps an array in local memory, is a warning.
set(stays_in_registers -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/kernels.cu PROPERTIES
  COMPILE_OPTIONS "${TESSERA_CUDA_TARGETS};${stays_in_registers};--extended-lambda")

if(TESSERA_CUTLASS_INCLUDE_DIR)
  target_sources(tessera-cuda PRIVATE cutlass/grouped.cu)
  target_include_directories(tessera-cuda SYSTEM PRIVATE ${TESSERA_CUTLASS_INCLUDE_DIR})
  set_source_files_properties(cutlass/grouped.cu PROPERTIES
    COMPILE_OPTIONS "-gencode=arch=compute_90a,code=sm_90a;${stays_in_registers};-diag-suppress=2908")
else()
  target_sources(tessera-cuda PRIVATE cutlass/absent.cpp)
endif()

if(TESSERA_CUDNN_FRONTEND_INCLUDE_DIR AND TESSERA_CUDNN_INCLUDE_DIR)
  target_sources(tessera-cuda PRIVATE attention/cudnn.cpp)
  target_include_directories(tessera-cuda SYSTEM PRIVATE ${TESSERA_CUDNN_FRONTEND_INCLUDE_DIR} ${TESSERA_CUDNN_INCLUDE_DIR})
  set_source_files_properties(attention/cudnn.cpp PROPERTIES COMPILE_OPTIONS -O0)
else()
  target_sources(tessera-cuda PRIVATE attention/no_cudnn.cpp)
endif()

target_sources(tessera-core PRIVATE $<TARGET_OBJECTS:tessera-cuda>)
target_link_libraries(tessera-core PRIVATE $<LINK_ONLY:CUDA::cudart> $<LINK_ONLY:CUDA::cublasLt> ${CMAKE_DL_LIBS})
