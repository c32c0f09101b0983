tessera_add_test(product cast_test.cpp gemm_test.cpp grouped_test.cpp quantize_test.cpp)

# A program of its own, since it measures the peak memory of the process.
tessera_add_test(product-memory memory_test.cpp)
