# Somebody else's project. It finds an installed tessera, or fetches one from TESSERA_URL.
cmake_minimum_required(VERSION 3.25)
project(consumer CXX)

if(TESSERA_URL)
  include(FetchContent)
  FetchContent_Declare(tessera GIT_REPOSITORY ${TESSERA_URL} GIT_TAG main)
  FetchContent_MakeAvailable(tessera)
else()
  find_package(tessera REQUIRED COMPONENTS core)
  find_package(tessera 0.1 REQUIRED)  # As other parts of the project might.
  find_package(tessera REQUIRED COMPONENTS tessera cli)
endif()

if(TESSERA_CORE_ONLY)
  add_executable(own_fp8_buffers own_fp8_buffers.cpp)
  target_link_libraries(own_fp8_buffers PRIVATE tessera::core)
  return()
endif()

add_executable(custom_trainer custom_trainer.cpp)
target_link_libraries(custom_trainer PRIVATE tessera::tessera)
