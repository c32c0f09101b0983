tessera_add_test(models batch_test.cpp bfloat16_test.cpp decoder_base_test.cpp
  decoding_test.cpp golden_test.cpp hybrid_test.cpp
  objective_test.cpp optimizer_test.cpp own_model_test.cpp plan_test.cpp registry_test.cpp
  traffic_test.cpp training_test.cpp)
target_compile_definitions(test-models PRIVATE TESSERA_TEST_OUTPUT="${CMAKE_CURRENT_BINARY_DIR}")
