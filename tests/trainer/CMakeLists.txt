tessera_add_test(trainer model_source_test.cpp settings_test.cpp trainer_test.cpp)

if(TESSERA_BUILD_PROGRAMS)
  tessera_add_test(distillation distillation_test.cpp)
  add_dependencies(test-distillation distillation)
  target_compile_definitions(test-distillation PRIVATE TESSERA_PROGRAM="$<TARGET_FILE:distillation>")
endif()
