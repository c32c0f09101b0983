tessera_add_test(hostile allocation_meter.cpp limits_test.cpp replay_test.cpp targets.cpp)
target_link_libraries(test-hostile PRIVATE fmt::fmt)

option(TESSERA_BUILD_FUZZER "Build the libFuzzer program; needs clang" OFF)
if(TESSERA_BUILD_FUZZER)
  # The kernels are other targets, and stay without counters.
  target_compile_options(tessera PRIVATE -fsanitize=fuzzer-no-link)
  add_executable(fuzz libfuzzer_entry.cpp targets.cpp)
  tessera_configure_target(fuzz)
  target_include_directories(fuzz PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(fuzz PRIVATE tessera::tessera)
  target_compile_options(fuzz PRIVATE -fsanitize=fuzzer)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()
