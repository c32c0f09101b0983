target_sources(tessera PRIVATE convert.cpp)
