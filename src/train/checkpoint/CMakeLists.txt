target_sources(tessera PRIVATE
  agreement.cpp
  checkpoint.cpp
  folder.cpp
  manifest.cpp
  piece_grid.cpp
  removal.cpp
  writer.cpp)
target_link_libraries(tessera PRIVATE $<BUILD_INTERFACE:tessera::xxhash>)
