#include <array>
#include <future>

#include "comm/thread_transport.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "tessera/tensor.hpp"

using namespace tessera;
using namespace tessera::test;

namespace {

using Floats = std::vector<float>;
using Ints = std::vector<std::int32_t>;
using Tokens = P<"token@expert embed">;
using Choice = P<"token@expert choice">;
using Placed = P<"experts@expert">;

/// The processor, with a count of the elements that its copying kernels write.
class CopyCounter final : public Device {
 public:
  explicit CopyCounter(std::int64_t& elements) : elements_(elements) {}

  std::string_view name() const override { return "cpu"; }

 private:
  std::shared_ptr<std::byte> allocate(std::int64_t bytes) override {
    const auto array = std::make_shared<Array>(cpu_->empty(DType::int8, {bytes}));
    return {array, array->view().data()};
  }
  void copy_in(std::span<const std::byte> from, const detail::View& to) override { std::ranges::copy(from, to.data()); }
  void copy_out(const detail::View& from, std::span<std::byte> to) override {
    std::copy_n(from.data(), to.size(), to.data());
  }
  void execute(const detail::kernels::Kernel& kernel) override {
    if (const auto* copy = std::get_if<detail::kernels::Copy>(&kernel)) elements_ += copy->to.size();
    if (const auto* rows = std::get_if<detail::kernels::GatherRows>(&kernel))
      elements_ += rows->count() * rows->out.shape[1];
    cpu_->run(kernel);
  }

  std::unique_ptr<Device> cpu_ = make_cpu_device(1);
  std::int64_t& elements_;
};

/// Threads that need rows packed, as MPI and NCCL do.
class PackingTransport final : public detail::Transport {
 public:
  explicit PackingTransport(std::unique_ptr<Transport> threads) : threads_(std::move(threads)) {}

  std::unique_ptr<detail::Request> start(detail::Exchange exchange, Device& device) override {
    return threads_->start(std::move(exchange), device);
  }

 private:
  std::unique_ptr<Transport> threads_;
};

/// Of a dispatch and a combine with their gradients, on two ranks.
struct RoundTrip {
  double copies = 0;  ///< Of each row, on each of its four ways.
  Floats results;     ///< The first rank's sums and gradients.
  std::int64_t bytes_sent = 0;
};

template <Real T>
RoundTrip round_trip(bool packed, bool fp8) {
  constexpr std::int64_t tokens = 48, width = 512, k = 3;
  detail::ThreadHub hub(2, Deadline(120));
  RoundTrip found;
  std::array<std::int64_t, 2> copied{}, counted{};
  const auto run = [&](int index) {
    Rank rank({{"expert", 2}}, index, std::make_unique<CopyCounter>(copied[index]),
              packed ? std::make_unique<PackingTransport>(hub.connect(index)) : hub.connect(index));
    const auto choices =
        top_k<"choice">(random_normal<float, P<"token@expert options">>(rank, {tokens, 8}, 1), k).choices;
    const auto x = track(random_normal<T, Tokens>(rank, {tokens, width}, 2));
    const auto weights = track(random_normal<float, Choice>(rank, {tokens, k}, 3));
    const auto routing = plan_dispatch<Placed>(choices, 8);
    copied[index] = 0;
    const auto sums = combine(dispatch(x, routing, {.fp8 = fp8}), weights, routing);
    const Gradients gradients = backward(sums, detach(sums));
    counted[index] = copied[index];
    if (index > 0) return;
    for (const Array& part : {sums.local(), gradients[x].local(), gradients[weights].local()})
      std::ranges::copy(rank.device().download<float>(part), std::back_inserter(found.results));
    found.bytes_sent = rank.communicator().bytes_sent("expert");
  };
  auto other = std::async(std::launch::async, run, 1);
  run(0);
  other.get();
  found.copies = static_cast<double>(counted[0] + counted[1]) / (4 * tokens * k * width);
  return found;
}

}  // namespace

TEST_CASE("Threads copy a row once each way, in both passes, and give the bits and traffic of packed rows") {
  const auto run = GENERATE(&round_trip<float>, &round_trip<bfloat16>);
  const bool fp8 = GENERATE(false, true);
  const RoundTrip direct = run(false, fp8), packed = run(true, fp8);
  CHECK((1 <= direct.copies && direct.copies < 1.01));  // The rest is the counts and the scales.
  CHECK((2.5 <= packed.copies && packed.copies < 2.51));
  CHECK((direct.results == packed.results));
  CHECK(direct.bytes_sent == packed.bytes_sent);
}

TEST_CASE("Rows arrive in the order of the experts, and then of the tokens") {
  const auto by_rank = on_each_rank({{"expert", 2}}, [](Rank& rank) {
    const auto routing = plan_dispatch<Placed>(distribute<Choice>(rank, {4, 2}, Ints{2, 0, 0, 1, 1, 0, 2, 1}), 4);
    const auto rows = dispatch(distribute<Tokens>(rank, {4, 1}, Floats{10, 11, 12, 13}), routing);
    static_assert(std::is_same_v<decltype(rows)::spec, P<"rows@expert embed">>);
    return std::pair(rank.device().download<float>(rows.local()),
                     rank.device().download<std::int32_t>(routing.sizes().local()));
  });
  CHECK(by_rank[0] == std::pair(Floats{10, 11, 12, 11, 12, 13}, Ints{3, 3}));
  CHECK(by_rank[1] == std::pair(Floats{10, 13}, Ints{2, 0}));
}

TEST_CASE("With every token on one expert, results are one rank's, and memory follows the rows received") {
  constexpr std::int64_t width = 256;
  const std::int64_t tokens = GENERATE(1, 1024);
  struct Found {
    Floats out, dx, dw;
    std::int64_t row_bytes = 0;
  };
  const auto run = [tokens](Rank& rank) {
    const auto x = track(random_normal<float, Tokens>(rank, {uneven(tokens), width}, 1));
    const auto w = track(random_normal<float, P<"experts@expert mlp embed">>(rank, {8, 3, width}, 2));
    const auto routing = plan_dispatch<Placed>(full<std::int32_t, Choice>(rank, {uneven(tokens), 1}, 5), 8);
    const auto rows = dispatch(x, routing);
    const auto out =
        combine(gmm(rows, w, routing.sizes()), full<float, Choice>(rank, {uneven(tokens), 1}, 0.5F), routing);
    const Gradients gradients = backward(out, detach(out));
    return Found{to_vector(out), to_vector(gradients[x]), to_vector(gradients[w]), rows.local().bytes()};
  };
  const Found alone = on_first_rank({}, run);
  const std::vector<Found> by_rank = on_each_rank({{"expert", 4}}, run);
  for (std::size_t rank = 0; rank < 4; ++rank) CHECK(by_rank[rank].row_bytes == (rank == 2 ? tokens * width * 4 : 0));
  CHECK((by_rank[0].out == alone.out && by_rank[0].dx == alone.dx && by_rank[0].dw == alone.dw));
  const std::size_t per_expert = alone.dw.size() / 8;
  for (std::size_t i = 0; i < alone.dw.size(); ++i) REQUIRE((alone.dw[i] != 0) == (i / per_expert == 5));
}

TEST_CASE("A rank that receives nothing holds only its own tokens") {
  constexpr std::int64_t tokens = 4096, width = 64, own_bytes = tokens / 4 * width * 4;
  const auto peaks = on_each_rank({{"expert", 4}}, [](Rank& rank) {
    const auto routing = plan_dispatch<Placed>(zeros<std::int32_t, Choice>(rank, {tokens, 1}), 4);
    dispatch(zeros<float, Tokens>(rank, {tokens, width}), routing);
    return rank.device().usage().peak_bytes;
  });
  CHECK(peaks[0] >= 4 * own_bytes);
  CHECK(peaks[1] < 1.2 * own_bytes);
}

TEST_CASE("fp8 on the wire sends a quarter of the bytes, and rounds alike on any mesh") {
  const auto run = [](const Mesh& mesh, bool fp8) {
    return on_first_rank(mesh, [fp8](Rank& rank) {
      const auto choices =
          top_k<"choice">(random_normal<float, P<"token@expert options">>(rank, {32, 4}, 1), 2).choices;
      const auto routing = plan_dispatch<Placed>(choices, 4);
      const auto rows = dispatch(random_normal<float, Tokens>(rank, {32, 512}, 2), routing, {.fp8 = fp8});
      const auto sent = static_cast<double>(rank.communicator().bytes_sent("expert"));
      return std::pair(to_vector(combine(rows, full<float, Choice>(rank, {32, 2}, 0.5F), routing)), sent);
    });
  };
  const auto [exact, all_bytes] = run({{"expert", 2}}, false);
  const auto [rounded, fewer_bytes] = run({{"expert", 2}}, true);
  CHECK(fewer_bytes < 0.26 * all_bytes);
  CHECK((rounded == run({}, true).first && rounded != exact));
  CHECK(largest_error(rounded, exact) <= largest_magnitude(exact) / 16);
}

TEST_CASE("What ragged rows cannot do is refused") {
  const auto refusal = [](const auto& misuse) {
    launch({{"expert", 2}}, [&](Rank& rank) {
      const auto routing = plan_dispatch<Placed>(distribute<Choice>(rank, {2, 1}, Ints{0, 0}), 2);
      misuse(dispatch(zeros<float, Tokens>(rank, {2, 4}), routing), routing);
    });
  };
  CHECK_THROWS_WITH(refusal([](const auto& rows, const auto&) { to_vector(rows); }), says("'rows' is ragged"));
  CHECK_THROWS_WITH(refusal([](const auto& rows, const auto&) { mean<"rows">(rows); }), says("ragged"));
  CHECK_THROWS_WITH(refusal([](const auto& rows, const auto&) { merge<"rows embed", "all">(rows); }), says("ragged"));
  CHECK_THROWS_WITH(refusal([](const auto& rows, const auto& routing) {
                      dispatch(zeros<float, Tokens>(rows.rank(), {4, 4}), routing);
                    }),
                    says("does not go with the routing"));

  Rank rank;
  CHECK_THROWS_WITH(plan_dispatch<Placed>(distribute<Choice>(rank, {1, 1}, Ints{9}), 2), says("9"));
  CHECK_THROWS_WITH(top_k<"choice">(zeros<float, P<"options">>(rank, {8}), 3, {.groups = 4}),
                    says("cannot choose 3 of 8"));
}
