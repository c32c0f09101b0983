# Each example is a program in bin/. tests/cli runs them.
foreach(example auto_mode custom_trainer deepseek distillation own_gradient own_operation own_optimizer
                own_rules pipeline qk_norm quantization qwen3_5_fp8 qwen3_moe)
  tessera_add_program(${example} ${example}.cpp)
  target_compile_options(${example} PRIVATE -Og)  # The work is in the library.
endforeach()
target_link_libraries(own_operation PRIVATE tessera::eigen)

add_executable(own_fp8_buffers own_fp8_buffers.cpp)
tessera_configure_target(own_fp8_buffers)
target_link_libraries(own_fp8_buffers PRIVATE tessera::core)
target_compile_options(own_fp8_buffers PRIVATE -Og)
add_dependencies(tessera-programs own_fp8_buffers)

# Projects of their own, which tests/examples runs.
add_subdirectory(custom_moe)
tessera_configure_target(custom_moe)
target_compile_options(custom_moe PRIVATE -Og)
add_dependencies(tessera-programs custom_moe)

add_subdirectory(gpt2)
foreach(target gpt2 gpt2-family)
  tessera_configure_target(${target})
  target_compile_options(${target} PRIVATE -Og)
endforeach()
add_dependencies(tessera-programs gpt2)

if(TESSERA_WITH_MPI)
  tessera_add_program(own_communicator own_communicator.cpp)
  target_compile_options(own_communicator PRIVATE -Og)
  target_link_libraries(own_communicator PRIVATE MPI::MPI_CXX)
endif()

if(TESSERA_WITH_CUDA)
  tessera_add_program(own_cuda_operation own_cuda_operation.cpp own_cuda_operation.cu)
  tessera_configure_cuda(own_cuda_operation)
  set_source_files_properties(own_cuda_operation.cpp PROPERTIES COMPILE_OPTIONS -Og)
  set_source_files_properties(own_cuda_operation.cu PROPERTIES COMPILE_OPTIONS "${TESSERA_CUDA_TARGETS}")
endif()
