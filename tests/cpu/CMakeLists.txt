tessera_add_test(cpu attention_test.cpp element_test.cpp layer_test.cpp trial.cpp ../product/reference.cpp)
target_include_directories(test-cpu PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test-cpu PRIVATE hwy::hwy)
