tessera_add_test(optimizer groups_test.cpp matrices_test.cpp)
target_include_directories(test-optimizer PRIVATE ${PROJECT_SOURCE_DIR}/examples)
