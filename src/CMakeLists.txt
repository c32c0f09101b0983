add_library(tessera STATIC
  runtime/array.cpp
  runtime/device.cpp
  runtime/dims.cpp
  runtime/dtype.cpp
  runtime/mesh.cpp
  runtime/rank.cpp
  runtime/suggest.cpp
  runtime/token_batch.cpp
  runtime/view.cpp
  comm/communicator.cpp
  comm/launch.cpp
  comm/shared_memory_collectives.cpp
  comm/thread_transport.cpp
  tensor/attention.cpp
  tensor/create.cpp
  tensor/custom.cpp
  tensor/einsum.cpp
  tensor/elementwise.cpp
  tensor/layout_error.cpp
  tensor/local.cpp
  tensor/movement.cpp
  tensor/norm.cpp
  tensor/reduce.cpp
  tensor/reshape.cpp
  tensor/reshard.cpp
  tensor/shape.cpp
  tensor/tape.cpp
  tensor/value.cpp
  tensor/vocabulary.cpp
  quant/parameter.cpp
  quant/parameter_state.cpp
  quant/prefetcher.cpp
  quant/product.cpp
  quant/quantize.cpp
  quant/recipe.cpp
  nn/module.cpp
  nn/rope_table.cpp
  models/create_model.cpp
  models/dense.cpp
  train/adamw.cpp
  train/generate.cpp
  train/passes.cpp
  train/schedule.cpp)
add_library(tessera::tessera ALIAS tessera)
tessera_configure_target(tessera)
set_target_properties(tessera PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(tessera
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tessera
  PUBLIC Threads::Threads
  PRIVATE OpenMP::OpenMP_CXX fmt::fmt hwy::hwy nlohmann_json::nlohmann_json tessera::dnnl)

add_subdirectory(io)
add_subdirectory(train/checkpoint)

# Nothing so far loops over elements, and -O3 would double its build time.
get_target_property(bookkeeping tessera SOURCES)
set_source_files_properties(${bookkeeping} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)

add_subdirectory(comm/mpi)
add_subdirectory(cpu)
add_subdirectory(cpu/product)
