tessera_add_test(quant golden_test.cpp merged_test.cpp passes.cpp path_pattern_test.cpp quantized_tensor_test.cpp
  recipe_test.cpp reference.cpp rules_test.cpp weight_test.cpp)
