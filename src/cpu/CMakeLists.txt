tessera_add_kernels(tessera-cpu)

# Under sanitizers, clang warns of each loop that it then cannot vectorise.
target_compile_options(tessera-cpu PRIVATE $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
# Only explicit multiply-adds are fused, so an element's value does not depend on where in a run it lies.
set_source_files_properties(row_math.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
