tessera_add_test(kernels attention_test.cpp element_test.cpp layer_test.cpp recurrence_test.cpp routing_test.cpp trial.cpp)
