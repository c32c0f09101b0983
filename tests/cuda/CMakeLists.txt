# Links the objects of a suite that runs on the CPU with another device.
function(tessera_link_again suite variant device)
  add_executable(test-${suite}-${variant} $<TARGET_OBJECTS:test-${suite}>)
  target_link_libraries(test-${suite}-${variant} PRIVATE ${device} tessera-test-support)
  set_target_properties(test-${suite}-${variant} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endfunction()

if(TESSERA_WITH_CUDA)
  include(real.cmake)
elseif(TARGET tessera::cuda-headers AND TARGET Boost::context AND NOT CMAKE_CXX_FLAGS_RELEASE MATCHES "sanitize=thread")
  include(emulated.cmake)
else()
  message(STATUS "The CUDA back end is not tested: that needs the headers of CUDA 13 and NCCL, and Boost.Context")
endif()
