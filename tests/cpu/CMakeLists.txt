tessera_add_test(cpu attention_test.cpp element_test.cpp layer_test.cpp recurrence_test.cpp routing_test.cpp trial.cpp)
