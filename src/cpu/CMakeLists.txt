tessera_add_kernels(tessera-cpu
  attention.cpp
  attention_gradient.cpp
  attention_tiles.cpp
  causal_convolution.cpp
  cores.cpp
  delta_chunk.cpp
  delta_rule.cpp
  delta_rule_gradient.cpp
  device.cpp
  elementwise.cpp
  indexed_rows.cpp
  memory_pool.cpp
  parallel.cpp
  random.cpp
  reduce.cpp
  rms_norm.cpp
  rope.cpp
  row_math.cpp
  sort_keys.cpp
  streaming.cpp
  strided.cpp
  take_along.cpp
  thread_pool.cpp
  tile_math.cpp
  tile_multiplier.cpp
  tiles.cpp
  top_k.cpp
  vocabulary.cpp)

# Under sanitizers, clang warns of each loop that it then cannot vectorise.
target_compile_options(tessera-cpu PRIVATE $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
# Only explicit multiply-adds are fused, so an element's value does not depend on where in a run it lies.
set_source_files_properties(row_math.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
