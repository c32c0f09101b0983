# The back end's own sources. The tests compile the same list for a CPU.

set(tessera_cuda_host_sources
  attention/attention.cpp
  attention/tiles.cpp
  delta_rule.cpp
  device.cpp
  gpu.cpp
  nccl/collectives.cpp
  nccl/communicators.cpp
  nccl/host_rendezvous.cpp
  nccl/launch.cpp
  nccl/library.cpp
  nccl/link.cpp
  nccl/placement.cpp
  nccl/size_checks.cpp
  nccl/socket.cpp
  nccl/socket_rendezvous.cpp
  nccl/socket_tree.cpp
  gemm/gemm.cpp
  gemm/grouped.cpp
  gemm/hopper_products.cpp
  gemm/lt.cpp
  gemm/lt_rules.cpp
  gemm/operands.cpp
  routes.cpp
  staging.cpp
  vendor_library.cpp)
set(tessera_cuda_kernel_sources
  calibrate convolution delta_gradient delta_recurrence delta_terms delta_walks elementwise encode flash groups
  indexed_rows layer_norm optimizer product_parts proportions quantize random reduce rms_norm rope routing scans softmax
  strided vocabulary)
list(TRANSFORM tessera_cuda_host_sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
list(TRANSFORM tessera_cuda_kernel_sources REPLACE ".+" "${CMAKE_CURRENT_LIST_DIR}/kernels/\\0.cu")

# Writes a source file that includes the others, since NVIDIA's headers cost more than any one of them.
function(tessera_join_sources file)
  list(TRANSFORM ARGN REPLACE ".+" "#include \"\\0\"\n" OUTPUT_VARIABLE lines)
  list(JOIN lines "" text)
  file(CONFIGURE OUTPUT ${file} CONTENT "${text}")
endfunction()
