if(NOT TESSERA_WITH_MPI)
  target_sources(tessera PRIVATE absent.cpp)
  return()
endif()

# A target of its own, so that no other source is compiled with MPI's flags.
add_library(tessera-mpi OBJECT
  cores.cpp
  launch.cpp
  mailbox.cpp
  notice.cpp
  operation.cpp
  process_hub.cpp)
tessera_configure_target(tessera-mpi)
set_target_properties(tessera-mpi PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_options(tessera-mpi PRIVATE $<$<CONFIG:Release>:-O2>)
target_include_directories(tessera-mpi PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tessera-mpi PRIVATE MPI::MPI_CXX fmt::fmt)

target_sources(tessera PRIVATE $<TARGET_OBJECTS:tessera-mpi>)
target_link_libraries(tessera PRIVATE $<LINK_ONLY:MPI::MPI_CXX>)
