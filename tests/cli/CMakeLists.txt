tessera_add_program_test(cli cli_test.cpp explain_test.cpp quantization_test.cpp text_test.cpp)

if(TESSERA_BUILD_PROGRAMS)
  foreach(example auto_mode own_operation own_rules qk_norm quantization)
    add_test(NAME example-${example} COMMAND ${example})
    set_tests_properties(example-${example} PROPERTIES PASS_REGULAR_EXPRESSION " agree\n")
  endforeach()
  foreach(example custom_trainer deepseek qwen3_moe)
    add_test(NAME example-${example} COMMAND ${example} ${PROJECT_SOURCE_DIR}/LICENSE 80)
    set_tests_properties(example-${example} PROPERTIES PASS_REGULAR_EXPRESSION "step 1: loss [56]\\..*step 80: loss 2\\.")
  endforeach()
  # The prompt and the greedy ids are those of the model's expected.json.
  add_test(NAME example-qwen3_5_fp8 COMMAND qwen3_5_fp8 ${PROJECT_SOURCE_DIR}/tests/data/models/qwen3_5_moe_fp8
    expert=2,tensor=2 50 57 60 57 36 9 20 21 36 8 43 8 60)
  set_tests_properties(example-qwen3_5_fp8 PROPERTIES
    PASS_REGULAR_EXPRESSION "ids: 30 40 7 13 47 36 17 35 53 39 6 49 47 15 6 31\n")
endif()

if(TESSERA_BUILD_PROGRAMS)
  # Each benchmark runs on the user's shapes. What they count is checked, and never the time.
  function(tessera_test_benchmark name pattern)
    add_test(NAME bench-${name} COMMAND tessera-bench ${name} ${ARGN} --json)
    set_tests_properties(bench-${name} PROPERTIES PASS_REGULAR_EXPRESSION "${pattern}")
  endfunction()
  tessera_test_benchmark(step "tokens_per_s_per_rank.*array_mib_per_rank.*share_of_peak"
    qwen3-moe-tiny --set num_hidden_layers=1 --mesh expert=2 --batch 2 --seq 16 --rounds 1)
  tessera_test_benchmark(product "gmm.*\"peak_gigaflops_per_rank\": 50," -m 3 -n 70 -k 130 --groups 2 --peak 50)
  add_test(NAME bench-paced COMMAND sh -c "printf '\\n\\n' | \"$0\" product -m 2 -n 8 -k 8 --peak 1 --rounds 2 --paced"
    $<TARGET_FILE:tessera-bench>)
  set_tests_properties(bench-paced PROPERTIES PASS_REGULAR_EXPRESSION "^warm-up:[^:]*round:[^:]*round:[^:]*gemm:")
  tessera_test_benchmark(collectives "all-reduce over data[^}]*\"bytes_sent\": 1600,.*all-to-all over data[^}]*\"bytes_sent\": 800,"
    --mesh data=3 --bytes 1200)
  tessera_test_benchmark(dispatch "copy_bytes_per_s" --mesh expert=3 --tokens 5 --width 8 --experts 6 --top-k 2)
endif()
