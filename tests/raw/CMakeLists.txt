tessera_add_test(raw arguments_test.cpp dispatch_test.cpp dlpack_test.cpp gemm_test.cpp quantize_test.cpp)
target_link_libraries(test-raw PRIVATE tessera::dlpack)

# What peers/torch_tensors.py loads.
add_library(torch-tensors MODULE EXCLUDE_FROM_ALL ../peers/torch_tensors.cpp)
tessera_configure_target(torch-tensors)
target_link_libraries(torch-tensors PRIVATE tessera::core tessera::dlpack)

if(TESSERA_BUILD_PROGRAMS)
  add_test(NAME example-own_fp8_buffers COMMAND own_fp8_buffers)
endif()

if(NOT mpirun)
  return()
endif()
tessera_add_mpi_test(raw ${mpirun} -n 4 $<TARGET_FILE:test-raw> --order decl [four])

tessera_add_mpi_program(join-mesh join_mesh.cpp)
target_link_libraries(test-join-mesh PRIVATE tessera-test-support MPI::MPI_CXX)
tessera_add_mpi_test(join-mesh ${mpirun} -n 4 $<TARGET_FILE:test-join-mesh> --order decl)
