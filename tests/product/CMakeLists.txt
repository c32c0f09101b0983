tessera_add_test(product cast_test.cpp gemm_test.cpp quantize_test.cpp reference.cpp)
target_include_directories(test-product PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test-product PRIVATE hwy::hwy)

# A program of its own, since it measures the peak memory of the process.
tessera_add_test(product-memory memory_test.cpp)
