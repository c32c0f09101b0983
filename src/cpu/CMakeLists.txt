target_sources(tessera PRIVATE device.cpp memory_pool.cpp)
