tessera_add_test(io config_test.cpp expert_weights_test.cpp family_folders_test.cpp hybrid_config_test.cpp
  sparse_config_test.cpp token_data_test.cpp weight_table_test.cpp weights_test.cpp window_config_test.cpp)
