tessera_add_program_test(fp8 files_test.cpp program_test.cpp ../checkpoint/tiny_run.cpp)
