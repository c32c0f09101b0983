tessera_add_test(tensor operations.cpp property_test.cpp tensor_test.cpp quant_test.cpp)
