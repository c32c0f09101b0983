tessera_add_kernels(tessera-cpu-gemm)
