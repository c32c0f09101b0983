# A project of its own:  cmake -S . -B build -DCMAKE_PREFIX_PATH=WHERE_TESSERA_IS_INSTALLED && cmake --build build
cmake_minimum_required(VERSION 3.25)
project(custom_moe LANGUAGES CXX)

if(NOT TARGET tessera::tessera)
  find_package(tessera REQUIRED)
endif()

add_executable(custom_moe main.cpp)
target_link_libraries(custom_moe PRIVATE tessera::tessera)
