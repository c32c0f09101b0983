# Somebody else's project. It finds an installed tessera, or fetches one from TESSERA_URL.
cmake_minimum_required(VERSION 3.25)
project(consumer CXX)

if(TESSERA_URL)
  include(FetchContent)
  FetchContent_Declare(tessera GIT_REPOSITORY ${TESSERA_URL} GIT_TAG main)
  FetchContent_MakeAvailable(tessera)
else()
  find_package(tessera 0.1 REQUIRED)
  find_package(tessera REQUIRED)  # As a second part of the project might.
endif()

add_executable(custom_trainer custom_trainer.cpp)
target_link_libraries(custom_trainer PRIVATE tessera::tessera)
