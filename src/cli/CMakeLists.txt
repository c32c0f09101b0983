tessera_add_program(tessera-cli
  arguments.cpp
  console.cpp
  convert.cpp
  data_choice.cpp
  downloads.cpp
  eval.cpp
  explain.cpp
  explain_operations.cpp
  export.cpp
  generate.cpp
  job.cpp
  main.cpp
  model_outline.cpp
  plan.cpp
  quantization_choice.cpp
  record.cpp
  run.cpp
  run_inputs.cpp
  run_logs.cpp
  run_record.cpp
  stop_signals.cpp
  text_choice.cpp
  tokenize.cpp
  train.cpp
  trainer.cpp)
add_executable(tessera::cli ALIAS tessera-cli)
set_target_properties(tessera-cli PROPERTIES OUTPUT_NAME tessera)
target_include_directories(tessera-cli PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tessera-cli PRIVATE CLI11::CLI11 fmt::fmt tessera::json)
target_compile_definitions(tessera-cli PRIVATE TESSERA_VERSION="${PROJECT_VERSION}")
# Nothing here is hot, and the argument parser is slow to optimise.
target_compile_options(tessera-cli PRIVATE -Og)
