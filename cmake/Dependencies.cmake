# The one place where each third-party library is found.

find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)

# Debian's CMake file for oneDNN demands the OpenCL headers, which the CPU engine does not need.
find_path(TESSERA_DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h REQUIRED)
find_library(TESSERA_DNNL_LIBRARY dnnl REQUIRED)
add_library(tessera::dnnl UNKNOWN IMPORTED)
set_target_properties(tessera::dnnl PROPERTIES
  IMPORTED_LOCATION ${TESSERA_DNNL_LIBRARY}
  INTERFACE_INCLUDE_DIRECTORIES ${TESSERA_DNNL_INCLUDE_DIR})

# xxHash is compiled in from its header, so consumers have nothing more to link.
find_path(TESSERA_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
add_library(tessera::xxhash INTERFACE IMPORTED)
target_include_directories(tessera::xxhash INTERFACE ${TESSERA_XXHASH_INCLUDE_DIR})

set(MPI_CXX_SKIP_MPICXX ON)  # Only the C interface is used.
if(NOT DEFINED TESSERA_WITH_MPI)
  find_package(MPI COMPONENTS CXX)
endif()
option(TESSERA_WITH_MPI "Run ranks as the processes of mpirun" ${MPI_CXX_FOUND})
if(TESSERA_WITH_MPI AND NOT TARGET MPI::MPI_CXX)
  find_package(MPI REQUIRED COMPONENTS CXX)
endif()

if(TESSERA_BUILD_PROGRAMS)
  find_package(CLI11 REQUIRED)
  find_package(Eigen3 REQUIRED NO_MODULE)
endif()
if(TESSERA_BUILD_TESTS)
  find_package(Catch2 REQUIRED)
endif()
