target_sources(tessera PRIVATE
  convert.cpp
  few_rows.cpp
  gemm.cpp
  grouped.cpp
  operand.cpp
  pack.cpp
  packed.cpp
  quantize.cpp
  region.cpp
  shallow.cpp)
