# A library of the .cpp files in some folders, so that a new file needs no line here.
function(tessera_add_library target name)
  tessera_glob(sources ${ARGN})
  add_library(${target} STATIC ${sources})
  add_library(tessera::${name} ALIAS ${target})
  tessera_configure_target(${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name} POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${target}
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE fmt::fmt)
  # Nothing in these folders loops over elements. -O3 would double their build time, and with a sanitizer so would -O2.
  if(CMAKE_CXX_FLAGS_RELEASE MATCHES "-fsanitize")
    target_compile_options(${target} PRIVATE -Og)
  else()
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O2>)
  endif()
  # Layouts are copied and cleared all the time, and g++'s `rep` instructions take longer to start than a call does.
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-mstringop-strategy=libcall>)
  endif()
endfunction()

# tessera::core has tensors, gradients, kernels, collectives and modules, and reads no file.
tessera_add_library(tessera-core core runtime comm tensor raw quant parameter nn pipeline)
target_link_libraries(tessera-core PUBLIC Threads::Threads PRIVATE OpenMP::OpenMP_CXX hwy::hwy tessera::dnnl tessera::re2)
tessera_compile_by_folder(tessera-core)
add_subdirectory(comm/mpi)
add_subdirectory(cpu)
add_subdirectory(cpu/bfloat16)
add_subdirectory(cpu/gemm)
add_subdirectory(cuda)
if(TESSERA_CORE_ONLY)
  return()
endif()

# tessera::tessera adds everything else.
tessera_add_library(tessera tessera formats formats/* text text/* data hub adapters train train/* generate plan)
target_link_libraries(tessera
  PUBLIC tessera-core
  PRIVATE OpenSSL::Crypto tessera::pcre2 tessera::sentencepiece tessera::utf8proc tessera::zlib tessera::zstd
          $<BUILD_INTERFACE:tessera::json> $<BUILD_INTERFACE:tessera::xxhash>)
if(TESSERA_WITH_CURL)
  target_sources(tessera PRIVATE hub/http/curl.cpp)
  target_link_libraries(tessera PRIVATE CURL::libcurl)
else()
  target_sources(tessera PRIVATE hub/http/absent.cpp)
endif()
if(TESSERA_WITH_PARQUET)
  target_sources(tessera PRIVATE data/parquet/reader.cpp)
  target_link_libraries(tessera PRIVATE Parquet::parquet_shared)
else()
  target_sources(tessera PRIVATE data/parquet/absent.cpp)
endif()
tessera_compile_by_folder(tessera)

# The models only call operations, and are instantiated four times each. With sanitizers, optimising them at all takes a
# minute and gains nothing.
tessera_glob(models models models/*)
tessera_add_part(tessera tessera-models ${models})
# The families share their modules, so one unit instantiates those once for all of them.
set_source_files_properties(${models} PROPERTIES UNITY_GROUP models)
if(CMAKE_CXX_FLAGS_RELEASE MATCHES "-fsanitize")
  target_compile_options(tessera-models PRIVATE -O0)
else()
  target_compile_options(tessera-models PRIVATE -Og)
endif()
