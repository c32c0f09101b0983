tessera_add_test(generate batch_test.cpp own_model_test.cpp sequences_test.cpp window_test.cpp)
