# Somebody else's project, which wants only the core of an installed tessera.
cmake_minimum_required(VERSION 3.25)
project(core_consumer CXX)

find_package(tessera 0.1 REQUIRED COMPONENTS core)

add_executable(own_fp8_buffers ${EXAMPLES}/own_fp8_buffers.cpp)
# With every object of the archive, the link fails if any of them refers to something that the core does not bring.
target_link_libraries(own_fp8_buffers PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,tessera::core>)
