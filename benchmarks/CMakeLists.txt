tessera_add_program(tessera-bench
  experts_benchmark.cpp
  gemm_contests.cpp
  grouped_contests.cpp
  kernels_benchmark.cpp
  main.cpp
  onednn_peer.cpp
  own_benchmarks.cpp
  own_commands.cpp
  peak.cpp
  recipes_benchmark.cpp
  workbench.cpp)
target_link_libraries(tessera-bench PRIVATE CLI11::CLI11 OpenMP::OpenMP_CXX fmt::fmt hwy::hwy tessera::dnnl)
target_include_directories(tessera-bench PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
# Nothing in these is timed, and they are slow to optimise.
set_source_files_properties(experts_benchmark.cpp main.cpp own_commands.cpp recipes_benchmark.cpp
  PROPERTIES COMPILE_OPTIONS -Og)

if(TESSERA_WITH_CUDA)
  tessera_add_program(tessera-bench-gpu gpu/main.cpp)
  target_include_directories(tessera-bench-gpu PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(tessera-bench-gpu PRIVATE fmt::fmt tessera::cuda-headers)
  target_compile_options(tessera-bench-gpu PRIVATE -Og)
endif()
