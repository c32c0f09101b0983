target_sources(tessera PRIVATE
  convert.cpp
  few_rows.cpp
  gemm.cpp
  operand.cpp
  pack.cpp
  packed.cpp
  quantize.cpp
  region.cpp)
