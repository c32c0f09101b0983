tessera_add_test(cluster data_test.cpp dispatch_test.cpp overlap_test.cpp save_test.cpp)
