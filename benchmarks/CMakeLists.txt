tessera_add_program(tessera-bench
  gemm_contests.cpp
  grouped_contests.cpp
  kernels_benchmark.cpp
  main.cpp
  onednn_peer.cpp
  workbench.cpp)
target_link_libraries(tessera-bench PRIVATE CLI11::CLI11 OpenMP::OpenMP_CXX fmt::fmt tessera::dnnl)
