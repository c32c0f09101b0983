// A differentiable operation of your own, written with Eigen on each rank's shard.

#include <cstdio>
#include <tessera/eigen.hpp>
#include <tessera/tensor.hpp>

using namespace tessera;

using Rows = P<"batch@data embed">;
using Centre = P<"embed">;

/// Each row's squared distance from a centre.
struct SquaredDistance {
  using Inputs = Layouts<Rows, Centre>;
  using Output = P<"batch@data">;

  Shape shape(const Shape& rows, const Shape& /*centre*/) const { return {rows[0]}; }

  void forward(const Shard<const float>& rows, const Shard<const float>& centre, const Shard<float>& distance) const {
    as_matrix(distance) = (as_matrix(rows).rowwise() - as_matrix(centre).row(0)).rowwise().squaredNorm().transpose();
  }

  // `dcentre` gets the terms of this rank's rows. tessera sees from the layouts that they need summing over `data`.
  void backward(const Shard<const float>& rows, const Shard<const float>& centre, const Shard<const float>& ddistance,
                const Shard<float>& drows, const Shard<float>& dcentre) const {
    as_matrix(drows) =
        2 * as_matrix(ddistance).row(0).asDiagonal() * (as_matrix(rows).rowwise() - as_matrix(centre).row(0));
    as_matrix(dcentre) = -as_matrix(drows).colwise().sum();
  }
};

int main() {
  launch({{"data", 2}}, [](Rank& rank) {
    const auto rows = random_normal<float, Rows>(rank, {6, 4}, /*seed=*/1);
    const auto centre = track(random_normal<float, Centre>(rank, {4}, /*seed=*/2));

    const auto own = backward(sum<"batch">(apply_operation(SquaredDistance{}, rows, centre)))[centre];
    const auto built_in = backward(sum<"batch embed">((rows - centre) * (rows - centre)))[centre];

    const float error = item(sum<"embed">((own - built_in) * (own - built_in)));
    if (rank.is_first()) std::printf("the gradients %s\n", error < 1e-9F ? "agree" : "differ");
  });
}
