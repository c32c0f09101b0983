# The back end's own sources, with the stand-ins in place of NVIDIA's libraries. Linked before the library, these objects
# take the place of its src/cuda/absent.cpp.

include(${PROJECT_SOURCE_DIR}/src/cuda/sources.cmake)
set(stand_ins blocks cublas_lt cudnn cutlass machine nccl numbers post runtime)
list(TRANSFORM stand_ins REPLACE ".+" "${CMAKE_CURRENT_SOURCE_DIR}/emulator/\\0.cpp")
set(joined ${CMAKE_CURRENT_BINARY_DIR}/host.cpp ${CMAKE_CURRENT_BINARY_DIR}/kernels.cpp ${CMAKE_CURRENT_BINARY_DIR}/stand_ins.cpp)
tessera_join_sources(${CMAKE_CURRENT_BINARY_DIR}/host.cpp ${tessera_cuda_host_sources})
tessera_join_sources(${CMAKE_CURRENT_BINARY_DIR}/kernels.cpp ${tessera_cuda_kernel_sources})
tessera_join_sources(${CMAKE_CURRENT_BINARY_DIR}/stand_ins.cpp ${stand_ins})

add_library(tessera-emulated-cuda OBJECT ${joined})
tessera_configure_target(tessera-emulated-cuda)
target_include_directories(tessera-emulated-cuda PUBLIC emulator/include PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tessera-emulated-cuda PUBLIC tessera::tessera tessera::cuda-headers PRIVATE fmt::fmt Boost::context)
target_link_options(tessera-emulated-cuda PUBLIC LINKER:--export-dynamic-symbol=nccl*)  # It is looked for by name.
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/host.cpp PROPERTIES COMPILE_OPTIONS -Og)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/stand_ins.cpp PROPERTIES COMPILE_OPTIONS -O1)
# A wide access that is not aligned is a fault on a GPU, so it is one here.
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/kernels.cpp PROPERTIES COMPILE_OPTIONS
  "-O1;-fno-strict-aliasing;-Wno-unknown-pragmas;-fsanitize=alignment;-fsanitize-undefined-trap-on-error")

add_library(tessera-on-emulator OBJECT on_emulator.cpp)
tessera_configure_target(tessera-on-emulator)
target_compile_options(tessera-on-emulator PRIVATE -Og)
target_link_libraries(tessera-on-emulator
  PUBLIC tessera-emulated-cuda tessera-test-support INTERFACE $<TARGET_OBJECTS:tessera-emulated-cuda>)

foreach(suite kernels product comm)
  tessera_link_again(${suite} emulated tessera-on-emulator)
  add_test(NAME ${suite}-emulated COMMAND test-${suite}-emulated ~[hosts] WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests)
  set_tests_properties(${suite}-emulated PROPERTIES TIMEOUT 900)
endforeach()
