tessera_add_program_test(cli benchmark_test.cpp cli_test.cpp console_test.cpp explain_test.cpp plan_test.cpp
  data_test.cpp prompts_test.cpp quantization_test.cpp sentencepiece_test.cpp text_test.cpp)

if(TESSERA_BUILD_PROGRAMS)
  add_dependencies(test-cli tessera-bench)
  target_compile_definitions(test-cli PRIVATE TESSERA_BENCHMARK="$<TARGET_FILE:tessera-bench>")

  foreach(example auto_mode own_gradient own_operation own_optimizer own_rules qk_norm quantization)
    add_test(NAME example-${example} COMMAND ${example})
    set_tests_properties(example-${example} PROPERTIES PASS_REGULAR_EXPRESSION " agree\n")
  endforeach()
  foreach(example custom_trainer deepseek qwen3_moe)
    add_test(NAME example-${example} COMMAND ${example} ${PROJECT_SOURCE_DIR}/LICENSE 80)
    set_tests_properties(example-${example} PROPERTIES PASS_REGULAR_EXPRESSION "step 1: loss [56]\\..*step 80: loss 2\\.")
  endforeach()
  add_test(NAME example-pipeline COMMAND pipeline ${PROJECT_SOURCE_DIR}/LICENSE 20)
  set_tests_properties(example-pipeline PROPERTIES PASS_REGULAR_EXPRESSION "step 1: loss 5\\..*step 20: loss 2\\.")
  # The prompt and the greedy ids are those of the model's expected.json.
  add_test(NAME example-qwen3_5_fp8 COMMAND qwen3_5_fp8 ${PROJECT_SOURCE_DIR}/tests/data/models/qwen3_5_moe_fp8
    expert=2,tensor=2 50 57 60 57 36 9 20 21 36 8 43 8 60)
  set_tests_properties(example-qwen3_5_fp8 PROPERTIES
    PASS_REGULAR_EXPRESSION "ids: 30 40 7 13 47 36 17 35 53 39 6 49 47 15 6 31\n")
endif()
