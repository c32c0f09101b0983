// An MPI program that lends tessera a communicator and its own buffers. Run it with `mpirun -n 4`, or any other number.

#include <algorithm>
#include <cstdint>
#include <exception>
#include <iostream>
#include <span>
#include <tessera/mpi.hpp>
#include <tessera/tensor.hpp>
#include <vector>

using namespace tessera;

namespace {

constexpr std::int64_t rows = 3;
constexpr std::int64_t columns_each = 8;

/// Multiplies a matrix and a vector whose columns are spread over the processes of `team`.
bool multiply(MPI_Comm team) {
  int size = 0;
  int place = 0;
  MPI_Comm_size(team, &size);
  MPI_Comm_rank(team, &place);
  const std::vector<float> own_matrix(rows * columns_each, static_cast<float>(place + 1));
  const std::vector<float> own_vector(columns_each, 0.25F);

  bool correct = false;
  launch(team, {{"tensor", size}}, {.threads = 1}, [&](Rank& rank) {
    // Neither tensor copies its elements, so the buffers outlive the launch.
    const auto matrix = from_local<float, P<"row column@tensor">>(
        rank, {rows, columns_each * size}, Array::borrow(own_matrix.data(), {rows, columns_each}));
    const auto vector = from_local<float, P<"column@tensor">>(rank, {columns_each * size},
                                                              Array::borrow(own_vector.data(), {columns_each}));
    const Array product = einsum<P<"row">>(matrix, vector).local();  // One all-reduce within the team.

    const std::span<const float> result(product.data<float>(), rows);  // Valid for as long as `product` is.
    correct = matrix.local().data<float>() == own_matrix.data() &&
              std::ranges::count(result, static_cast<float>(size * (size + 1))) == rows;
    if (rank.is_first()) std::cout << "a team of " << size << " computed " << result[0] << '\n';
  });
  return correct;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int index = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &index);
  MPI_Comm team = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, index % 2, index, &team);  // Even and odd processes work apart.
  try {
    if (!multiply(team)) throw Error("the product is wrong");
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;  // Without MPI_Finalize, which would wait for a rank that no longer responds.
  }
  MPI_Comm_free(&team);
  MPI_Finalize();
}
