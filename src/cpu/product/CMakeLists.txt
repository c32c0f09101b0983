tessera_add_part(tessera-cpu-product
  bfloat16_units.cpp
  block_statistic.cpp
  convert.cpp
  crew.cpp
  dequantize.cpp
  few_rows.cpp
  gemm.cpp
  grouped.cpp
  integers.cpp
  operand.cpp
  pack.cpp
  packed.cpp
  quantize.cpp
  range.cpp
  region.cpp
  shallow.cpp)
target_link_libraries(tessera-cpu-product PRIVATE OpenMP::OpenMP_CXX hwy::hwy tessera::dnnl)
