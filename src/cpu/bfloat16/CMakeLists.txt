tessera_add_kernels(tessera-cpu-bfloat16)
# It is compiled for instructions that the others must not use.
set_source_files_properties(avx512.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
