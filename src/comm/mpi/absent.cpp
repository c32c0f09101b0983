// Stands in for this folder in a build without MPI.

#include "comm/mpi/launch.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail::mpi {

void launch_on_world(const Mesh& /*mesh*/, const LaunchOptions& /*options*/,
                     const std::function<void(Rank&)>& /*program*/) {
  throw InputError(
      "launch: mpirun started several processes, but tessera was built without MPI. Start the program without mpirun, "
      "so that ranks are threads, or build with -DTESSERA_WITH_MPI=ON.");
}

}  // namespace tessera::detail::mpi
