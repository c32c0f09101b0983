tessera_add_test(pipeline boundary_test.cpp decoder_test.cpp plan_test.cpp schedule_test.cpp trainer_test.cpp)
