tessera_add_test(kernels attention_test.cpp element_test.cpp fused_test.cpp layer_norm_test.cpp layer_test.cpp mask_test.cpp recurrence_test.cpp routing_test.cpp
  scan_test.cpp trial.cpp)
