if(NOT TESSERA_WITH_MPI)
  target_sources(tessera-core PRIVATE absent.cpp)
  return()
endif()

# A target of its own, so that no other source is compiled with MPI's flags.
tessera_add_part(tessera-core tessera-mpi
  collective_operation.cpp
  cores.cpp
  direct_operation.cpp
  group_calls.cpp
  groups.cpp
  launch.cpp
  mailbox.cpp
  notice.cpp
  open_mpi.cpp
  process_hub.cpp
  row_messages.cpp
  waiting.cpp)
target_compile_options(tessera-mpi PRIVATE $<$<CONFIG:Release>:-O2>)
target_link_libraries(tessera-mpi PRIVATE MPI::MPI_CXX)
target_link_libraries(tessera-core PRIVATE $<LINK_ONLY:MPI::MPI_CXX> ${CMAKE_DL_LIBS})
