tessera_add_test(io config_test.cpp token_data_test.cpp weights_test.cpp)
