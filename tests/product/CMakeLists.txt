tessera_add_test(product cast_test.cpp fused_test.cpp gemm_test.cpp grouped_test.cpp quantize_test.cpp)
target_link_libraries(test-product PRIVATE OpenMP::OpenMP_CXX)

# A program of its own, since it measures the peak memory of the process.
tessera_add_test(product-memory memory_test.cpp)

# What only the CPU device has.
tessera_add_test(cpu crew_test.cpp memory_pool_test.cpp threads_test.cpp)
target_link_libraries(test-cpu PRIVATE OpenMP::OpenMP_CXX)
