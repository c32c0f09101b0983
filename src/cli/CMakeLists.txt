# The program is a client of the library: it sees the public headers and its own folder, and nothing else of src/.
tessera_glob(sources ${CMAKE_CURRENT_SOURCE_DIR})
tessera_add_program(tessera-cli ${sources})
add_executable(tessera::cli ALIAS tessera-cli)
set_target_properties(tessera-cli PROPERTIES OUTPUT_NAME tessera)
target_link_libraries(tessera-cli PRIVATE CLI11::CLI11 fmt::fmt tessera::json)
target_compile_definitions(tessera-cli PRIVATE TESSERA_VERSION="${PROJECT_VERSION}")
# Nothing here is hot, and the argument parser is slow to optimise.
target_compile_options(tessera-cli PRIVATE -Og)
