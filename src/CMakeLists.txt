add_library(tessera STATIC
  runtime/array.cpp
  runtime/cpu_quota.cpp
  runtime/device.cpp
  runtime/dims.cpp
  runtime/dtype.cpp
  runtime/fused_kernels.cpp
  runtime/kernel_checks.cpp
  runtime/mesh.cpp
  runtime/rank.cpp
  runtime/suggest.cpp
  runtime/timeline.cpp
  runtime/token_batch.cpp
  runtime/view.cpp
  comm/communicator.cpp
  comm/gather.cpp
  comm/job_environment.cpp
  comm/launch.cpp
  comm/row_map.cpp
  comm/shared_memory_collectives.cpp
  comm/thread_transport.cpp
  tensor/attention.cpp
  tensor/choose.cpp
  tensor/create.cpp
  tensor/custom.cpp
  tensor/decoding_cache.cpp
  tensor/dispatch.cpp
  tensor/einsum.cpp
  tensor/elementwise.cpp
  tensor/grouped.cpp
  tensor/layout_error.cpp
  tensor/local.cpp
  tensor/local_product.cpp
  tensor/movement.cpp
  tensor/norm.cpp
  tensor/product.cpp
  tensor/recurrence.cpp
  tensor/reduce.cpp
  tensor/reshape.cpp
  tensor/reshard.cpp
  tensor/route.cpp
  tensor/sequence.cpp
  tensor/shape.cpp
  tensor/tape.cpp
  tensor/value.cpp
  tensor/vocabulary.cpp
  quant/amax_history.cpp
  quant/calibration.cpp
  quant/parameter.cpp
  quant/parameter_state.cpp
  quant/prefetcher.cpp
  quant/product.cpp
  quant/quantization_state.cpp
  quant/quantize.cpp
  quant/quantized_product.cpp
  quant/quantized_tensor.cpp
  quant/recipe.cpp
  quant/scale_grid.cpp
  nn/module.cpp
  nn/quantization.cpp
  nn/quantization_report.cpp
  nn/rope_table.cpp
  nn/router.cpp
  models/balancing.cpp
  train/adamw.cpp
  train/defaults.cpp
  train/generate.cpp
  train/optimizer.cpp
  train/passes.cpp
  train/sampling.cpp
  train/schedule.cpp
  plan/costs.cpp
  plan/drawing.cpp
  plan/extrapolation.cpp
  plan/hardware.cpp
  plan/plan.cpp
  plan/report.cpp
  plan/search.cpp
  plan/simulation.cpp)
add_library(tessera::tessera ALIAS tessera)
tessera_configure_target(tessera)
set_target_properties(tessera PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(tessera
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tessera
  PUBLIC Threads::Threads
  PRIVATE OpenMP::OpenMP_CXX fmt::fmt hwy::hwy tessera::dnnl $<BUILD_INTERFACE:tessera::json>)

add_subdirectory(io)
add_subdirectory(train/checkpoint)
add_subdirectory(train/run)

tessera_compile_by_folder(tessera)
# Nothing so far loops over elements. -O3 would double its build time, and with a sanitizer so would -O2.
if(CMAKE_CXX_FLAGS_RELEASE MATCHES "-fsanitize")
  target_compile_options(tessera PRIVATE -Og)
else()
  target_compile_options(tessera PRIVATE $<$<CONFIG:Release>:-O2>)
endif()

# The models only call the operations above, and are instantiated four times each.
set(models create_model decoder deepseek dense hybrid qwen3_custom_moe qwen3_moe)
list(TRANSFORM models REPLACE ".+" "models/\\0.cpp")
tessera_add_part(tessera-models ${models})
target_compile_options(tessera-models PRIVATE -Og)

# Layouts are copied and cleared all the time, and g++'s `rep` instructions take longer to start than a call does.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_options(tessera PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-mstringop-strategy=libcall>)
endif()

add_subdirectory(comm/mpi)
add_subdirectory(cpu)
add_subdirectory(cpu/bfloat16)
add_subdirectory(cpu/product)
add_subdirectory(cuda)

# The models only call operations. With sanitizers, optimising them takes a minute and gains nothing.
if(CMAKE_CXX_FLAGS_RELEASE MATCHES "-fsanitize")
  target_compile_options(tessera-models PRIVATE -O0)
endif()
