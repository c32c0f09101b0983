# The same suites for a real GPU, which scripts/gpu-check bundles, and what can be tested of this build without one.

add_library(tessera-on-gpu OBJECT on_gpu.cpp)
tessera_configure_target(tessera-on-gpu)
target_compile_options(tessera-on-gpu PRIVATE -Og)
target_link_libraries(tessera-on-gpu PUBLIC tessera-test-support)

foreach(suite kernels product comm raw)
  tessera_link_again(${suite} gpu tessera-on-gpu)
endforeach()
tessera_add_test(models-gpu models_test.cpp full_size_test.cpp)
target_compile_definitions(test-models-gpu PRIVATE TESSERA_EMULATED=false)
target_link_libraries(test-models-gpu PRIVATE tessera-on-gpu tessera::cuda-headers)
set_tests_properties(kernels-gpu product-gpu comm-gpu raw-gpu models-gpu PROPERTIES LABELS gpu)

if(NOT TESSERA_BUILD_PROGRAMS)
  return()
endif()
add_custom_target(gpu-check-programs)
add_dependencies(gpu-check-programs
  test-kernels-gpu test-product-gpu test-comm-gpu test-raw-gpu test-models-gpu
  tessera-cli tessera-bench-gpu own_cuda_operation)

tessera_add_program_test(cuda-build build_test.cpp)
target_link_libraries(test-cuda-build PRIVATE tessera::cuda-headers)
if(TESSERA_CUDNN_FRONTEND_INCLUDE_DIR AND TESSERA_CUDNN_INCLUDE_DIR)
  # cuDNN judges a graph for a GPU that is only described, but wants to find a driver. The toolkit's stub will do.
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/stub)
  file(CREATE_LINK ${CUDAToolkit_LIBRARY_DIR}/stubs/libcuda.so ${CMAKE_CURRENT_BINARY_DIR}/stub/libcuda.so.1 SYMBOLIC)
  target_link_options(test-cuda-build PRIVATE LINKER:--wrap=dlsym)
  target_compile_definitions(test-cuda-build PRIVATE TESSERA_CUDA_DRIVER_STUB="${CMAKE_CURRENT_BINARY_DIR}/stub/libcuda.so.1")
endif()
