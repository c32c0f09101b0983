tessera_add_test(checkpoint library_test.cpp)
tessera_add_program_test(resume crash_test.cpp defaults_test.cpp export_test.cpp kill_test.cpp mishap_test.cpp
  ownership_test.cpp resume_test.cpp tiny_run.cpp)

if(TARGET test-resume)
  # It is loaded ahead of a sanitizer's runtime, and so cannot use one.
  add_library(test-disk-faults MODULE disk_faults.cpp)
  tessera_configure_target(test-disk-faults)
  target_compile_options(test-disk-faults PRIVATE -fno-sanitize=all)
  target_link_options(test-disk-faults PRIVATE -fno-sanitize=all)
  add_dependencies(test-resume test-disk-faults)
  target_compile_definitions(test-resume PRIVATE TESSERA_DISK_FAULTS="$<TARGET_FILE:test-disk-faults>"
    ${mpirun_definition})
  set_tests_properties(resume PROPERTIES TIMEOUT 900)
endif()
