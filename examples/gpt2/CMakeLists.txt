# A project of its own:  cmake -S . -B build -DCMAKE_PREFIX_PATH=WHERE_TESSERA_IS_INSTALLED && cmake --build build
cmake_minimum_required(VERSION 3.25)
project(gpt2 LANGUAGES CXX)

if(NOT TARGET tessera::tessera)
  find_package(tessera REQUIRED)
endif()

add_library(gpt2-family STATIC config.cpp family.cpp)
target_link_libraries(gpt2-family PUBLIC tessera::tessera)

add_executable(gpt2 main.cpp)
target_link_libraries(gpt2 PRIVATE gpt2-family)
