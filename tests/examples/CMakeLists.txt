if(TESSERA_BUILD_PROGRAMS)
  tessera_add_test(examples custom_moe_parts_test.cpp custom_moe_program_test.cpp gpt2_test.cpp)
  add_dependencies(test-examples custom_moe gpt2)
  target_link_libraries(test-examples PRIVATE gpt2-family)
  target_include_directories(test-examples PRIVATE ${PROJECT_SOURCE_DIR}/examples)
  target_compile_definitions(test-examples PRIVATE TESSERA_PROGRAM="$<TARGET_FILE:custom_moe>"
    TESSERA_GPT2="$<TARGET_FILE:gpt2>")
endif()
