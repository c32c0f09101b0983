// The all-to-all that picks and places rows, which threads and MPI follow directly and NCCL through buffers.

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "comm/ranks.hpp"
#include "support/catch.hpp"

namespace tessera::test {
namespace {

/// One member's side of a random exchange. Every rank can work out every member's.
struct RowSide {
  static constexpr std::int64_t width = 3;

  RowSide(std::uint32_t seed, int member, int members) {
    std::mt19937 shared(seed), own(seed * 64 + member + 1000);
    for (int from = 0; from < members; ++from) {
      for (int to = 0; to < members; ++to) {
        const auto count = static_cast<std::int64_t>(shared() % 4 * (shared() % 3));
        if (from == member) sent.push_back(count);
        if (to == member) received.push_back(count);
      }
    }
    indexed = own() % 3 > 0;
    weighted = indexed && own() % 2 > 0;
    placed = own() % 2 > 0;
    divisor = indexed ? 1 + static_cast<std::int64_t>(own() % 3) : 1;
    index.resize(std::reduce(sent.begin(), sent.end()));
    places.resize(std::reduce(received.begin(), received.end()));
    rows = indexed ? 5 : std::ssize(index);
    std::iota(index.begin(), index.end(), 0);
    std::iota(places.begin(), places.end(), 0);
    if (indexed) std::ranges::generate(index, [&] { return static_cast<std::int32_t>(own() % (rows * divisor)); });
    if (placed) std::ranges::shuffle(places, own);
    for (const std::int64_t count : own() % 3 > 0 ? sent : Communicator::Counts()) {
      runs.push_back(static_cast<std::int64_t>(own() % (count + 1)));
      runs.push_back(count - runs.back());
    }
    // Rows that stay in order but for one jump, as an expert's do.
    if (indexed && own() % 2 > 0) {
      for (std::size_t i = 0; i < index.size(); ++i) index[i] = static_cast<std::int32_t>((i + 2) % (rows * divisor));
    }
    if (placed && own() % 2 > 0) {
      for (std::size_t i = 0; i < places.size(); ++i) places[i] = static_cast<std::int32_t>((i + 2) % places.size());
    }
    input.resize(rows * width);
    std::iota(input.begin(), input.end(), static_cast<float>(1000 * member));
    weights.assign(rows * divisor, 1);
    if (weighted) std::iota(weights.begin(), weights.end(), 2.0F);
  }

  Transfer start(Rank& rank, const Axes& axes) const {
    const auto upload = [&]<class T>(bool wanted, const std::vector<T>& values) {
      return wanted ? rank.device().upload<T>(values, {std::ssize(values)}) : Array();
    };
    return rank.communicator().all_to_all_rows(
        upload(true, input).reshaped({rows, width}), axes, sent, received,
        {upload(indexed, index), divisor, upload(weighted, weights), upload(placed, places), runs});
  }

  Communicator::Counts sent, received, runs;
  bool indexed = false, weighted = false, placed = false;
  std::int64_t rows = 0, divisor = 1;
  std::vector<std::int32_t> index, places;
  std::vector<float> input, weights;
};

std::vector<float> rows_due_to(int member, int members, std::uint32_t seed) {
  const RowSide own(seed, member, members);
  std::vector<float> due(own.places.size() * RowSide::width);
  auto place = own.places.begin();
  for (int from = 0; from < members; ++from) {
    const RowSide sender(seed, from, members);
    const std::int64_t first = std::reduce(sender.sent.begin(), sender.sent.begin() + member);
    for (std::int64_t row = first; row < first + sender.sent[member]; ++row, ++place) {
      const std::int64_t slot = sender.index[row];
      for (std::int64_t i = 0; i < RowSide::width; ++i) {
        due[*place * RowSide::width + i] =
            sender.input[slot / sender.divisor * RowSide::width + i] * sender.weights[slot];
      }
    }
  }
  return due;
}

void exchange_random_rows(Rank& rank, const Axes& axes) {
  const int members = rank.mesh().size_of(axes), member = rank.mesh().index_in_group(rank.index(), axes);
  for (std::uint32_t seed = 0; seed < 40; ++seed) {
    const RowSide own(seed, member, members);
    rank.communicator().reset_traffic();
    Transfer transfer = own.start(rank, axes);
    const Array rows = transfer.wait();
    expect(rows.shape() == Dims{std::ssize(own.places), RowSide::width}, "a row for each arrival");
    expect(rank.device().download<float>(rows) == rows_due_to(member, members, seed), "the rows that are due");
    expect(transfer.wait().data<float>() == rows.data<float>(), "the same array from a second wait");
    const std::int64_t for_others = std::ssize(own.index) - own.sent[member];
    expect(rank.communicator().bytes_sent(axes[0]) == for_others * RowSide::width * 4, "only the others' rows counted");
  }
}

TEST_CASE("an all-to-all picks, weights and places rows", "[any]") {
  for (const Mesh& mesh :
       {Mesh{{"data", 1}, {"expert", 2}}, Mesh{{"data", 2}, {"expert", 2}}, Mesh{{"data", 2}, {"expert", 3}}}) {
    if ((ranks_are_processes() && mesh.size() != this_process().count) || !has_room_for(mesh)) continue;
    INFO("mesh " << to_string(mesh));
    CHECK_NOTHROW(launch(mesh, on_device({.threads = 1, .deadline = Deadline(120)}), [](Rank& rank) {
      for (const Axes& axes : {Axes{"data"}, Axes{"expert", "data"}}) exchange_random_rows(rank, axes);
    }));
  }
}

TEST_CASE("a map that does not fit its rows is refused before anything is sent", "[four]") {
  CHECK_NOTHROW(launch({{"data", 2}, {"expert", 2}}, on_device({.threads = 1}), [](Rank& rank) {
    const Array matrix = rank.device().full(DType::float32, {2, 3}, 1),
                three = rank.device().full(DType::int32, {3}, 0);
    const auto refused = [&](const std::string& words, const Array& input, const Communicator::Counts& counts,
                             const detail::RowMap& map) {
      const std::string message = message_of<InputError>(
          [&] { rank.communicator().all_to_all_rows(input, {"expert"}, counts, counts, map).wait(); });
      expect(message.find(words) != std::string::npos, "'" + words + "' in: " + message);
    };
    refused("from a matrix", three, {1, 2}, {});
    refused("one count for each member", matrix, {2}, {});
    refused("do not add up", matrix, {1, 1}, {.index = three});
    refused("needs one place", matrix, {1, 1}, {.places = three});
    refused("need an index", matrix, {1, 1}, {.divisor = 2});
    refused("needs one weight", matrix, {1, 2}, {.index = three, .weights = matrix});
    refused("runs do not cut", matrix, {1, 1}, {.runs = {2, 0}});
    refused("runs do not cut", matrix, {1, 1}, {.runs = {1}});
    expect(rank.communicator().traffic().empty(), "no traffic");
  }));
}

TEST_CASE("threads that disagree on the width of their rows are named") {
  const auto program = [](Rank& rank) {
    const std::int64_t each = rank.index() + 1;
    const Array rows = rank.device().full(DType::float32, {2 * each, 2 / each}, 1);
    rank.communicator().all_to_all_rows(rows, {"expert"}, {each, each}, {each, each}, {}).wait();
  };
  CHECK_THROWS_WITH(launch({{"expert", 2}}, {.force_threads = true}, program), says("ranks disagree"));
}

}  // namespace
}  // namespace tessera::test
