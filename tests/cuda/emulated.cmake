# The back end's own sources, with the stand-ins in place of NVIDIA's libraries. Linked before the library, these objects
# take the place of its src/cuda/absent.cpp.

include(${PROJECT_SOURCE_DIR}/src/cuda/sources.cmake)
set(stand_ins blocks cublas_lt cudnn cutlass machine nccl numbers post ptx runtime)
list(TRANSFORM stand_ins REPLACE ".+" "${CMAKE_CURRENT_SOURCE_DIR}/emulator/\\0.cpp")
set(joined ${CMAKE_CURRENT_BINARY_DIR}/host.cpp ${CMAKE_CURRENT_BINARY_DIR}/kernels.cpp ${CMAKE_CURRENT_BINARY_DIR}/stand_ins.cpp)
tessera_join_sources(${CMAKE_CURRENT_BINARY_DIR}/host.cpp ${tessera_cuda_host_sources})
tessera_join_sources(${CMAKE_CURRENT_BINARY_DIR}/kernels.cpp ${tessera_cuda_kernel_sources})
tessera_join_sources(${CMAKE_CURRENT_BINARY_DIR}/stand_ins.cpp ${stand_ins})

add_library(tessera-emulated-cuda OBJECT ${joined})
tessera_configure_target(tessera-emulated-cuda)
target_include_directories(tessera-emulated-cuda PUBLIC emulator/include PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tessera-emulated-cuda PUBLIC tessera::tessera tessera::cuda-headers PRIVATE fmt::fmt Boost::context)
target_link_options(tessera-emulated-cuda PUBLIC LINKER:--export-dynamic-symbol=nccl*)  # It is looked for by name.
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/host.cpp PROPERTIES COMPILE_OPTIONS -Og)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/stand_ins.cpp PROPERTIES COMPILE_OPTIONS -O1)
# A wide access that is not aligned is a fault on a GPU, so it is one here.
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/kernels.cpp PROPERTIES COMPILE_OPTIONS
  "-O1;-fno-strict-aliasing;-Wno-unknown-pragmas;-fsanitize=alignment;-fsanitize-undefined-trap-on-error")

add_library(tessera-on-emulator OBJECT on_emulator.cpp)
tessera_configure_target(tessera-on-emulator)
target_compile_options(tessera-on-emulator PRIVATE -Og)
target_link_libraries(tessera-on-emulator
  PUBLIC tessera-emulated-cuda tessera-test-support INTERFACE $<TARGET_OBJECTS:tessera-emulated-cuda>)

foreach(suite kernels product comm raw)
  tessera_link_again(${suite} emulated tessera-on-emulator)
endforeach()
if(mpirun)
  add_executable(test-join-mesh-emulated $<TARGET_OBJECTS:test-join-mesh>)
  target_link_libraries(test-join-mesh-emulated PRIVATE tessera-on-emulator MPI::MPI_CXX)
  set_target_properties(test-join-mesh-emulated PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  tessera_add_mpi_test(join-mesh-emulated ${mpirun} -n 4 $<TARGET_FILE:test-join-mesh-emulated> --order decl)
endif()
tessera_add_test(models-emulated models_test.cpp full_size_test.cpp)
target_compile_definitions(test-models-emulated PRIVATE TESSERA_EMULATED=true)
target_link_libraries(test-models-emulated PRIVATE tessera-on-emulator)
tessera_add_test(cuda-emulated caller_test.cpp fallback_test.cpp job_environment_test.cpp launch_test.cpp
  launches_test.cpp planted_test.cpp rendezvous_test.cpp routes_test.cpp vendor_library_test.cpp)
target_link_libraries(test-cuda-emulated PRIVATE tessera-on-emulator)

if(NOT TESSERA_BUILD_PROGRAMS)
  return()
endif()

function(tessera_add_emulated_program name)
  add_executable(${name}-emulated ${ARGN})
  tessera_configure_target(${name}-emulated)
  target_compile_options(${name}-emulated PRIVATE -Og)
  target_include_directories(${name}-emulated PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name}-emulated PRIVATE tessera-emulated-cuda fmt::fmt)
  set_target_properties(${name}-emulated PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endfunction()

tessera_add_emulated_program(tessera $<TARGET_OBJECTS:tessera-cli>)
target_sources(test-cuda-emulated PRIVATE gpu_check_test.cpp program_test.cpp)
tessera_compile_by_folder(test-cuda-emulated)
add_dependencies(test-cuda-emulated tessera-emulated)
target_compile_definitions(test-cuda-emulated PRIVATE TESSERA_PROGRAM="$<TARGET_FILE:tessera-emulated>"
  TESSERA_BUILD_FOLDER="${PROJECT_BINARY_DIR}" ${mpirun_definition})

set(example ${PROJECT_SOURCE_DIR}/examples/own_cuda_operation)
tessera_join_sources(${CMAKE_CURRENT_BINARY_DIR}/example.cpp ${example}.cu ${example}.cpp)
tessera_add_emulated_program(own_cuda_operation ${CMAKE_CURRENT_BINARY_DIR}/example.cpp)
add_test(NAME example-own_cuda_operation-emulated COMMAND own_cuda_operation-emulated)
set_tests_properties(example-own_cuda_operation-emulated PROPERTIES PASS_REGULAR_EXPRESSION " agree\n")

tessera_add_emulated_program(tessera-bench-gpu ${PROJECT_SOURCE_DIR}/benchmarks/gpu/main.cpp)

# The test of the GPU check runs all of these.
add_dependencies(test-cuda-emulated own_cuda_operation-emulated tessera-bench-gpu-emulated test-kernels-emulated
  test-product-emulated test-comm-emulated test-raw-emulated test-models-emulated)
