tessera_add_test(models golden_test.cpp plan_test.cpp training_test.cpp)
set_source_files_properties(plan_test.cpp PROPERTIES COMPILE_DEFINITIONS TESSERA_TEST_OUTPUT="${CMAKE_CURRENT_BINARY_DIR}")
