#pragma once
// How much of the machine this process may use.

namespace tessera::detail::cpu {

/// Lets the calling thread run wherever an OpenMP thread may. Under `OMP_PROC_BIND`, OpenMP binds a program's first
/// thread to one core, and every thread that it starts would inherit that.
void use_all_openmp_places();

}  // namespace tessera::detail::cpu
