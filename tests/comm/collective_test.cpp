#include <algorithm>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <random>
#include <tuple>
#include <vector>

#include "comm/ranks.hpp"
#include "comm/trial.hpp"
#include "support/catch.hpp"

namespace tessera::test {
namespace {

LaunchOptions patient() { return on_device({.threads = 1, .deadline = Deadline(120)}); }

/// Under mpirun, on those with one rank for each process.
void on_each_mesh(const std::function<void(Rank&)>& program) {
  int launches = 0;
  for (const Mesh& mesh :
       {Mesh(), Mesh{{"tensor", 2}}, Mesh{{"fsdp", 3}}, Mesh{{"data", 4}}, Mesh{{"data", 2}, {"tensor", 2}},
        Mesh{{"stage", 2}, {"context", 3}}, Mesh{{"data", 2}, {"fsdp", 2}, {"tensor", 2}}}) {
    if ((ranks_are_processes() && mesh.size() != this_process().count) || !has_room_for(mesh)) continue;
    INFO("mesh " << to_string(mesh));
    CHECK_NOTHROW(launch(mesh, patient(), program));
    ++launches;
  }
  CHECK(launches > 0);
}

Array filled(Rank& rank, std::int64_t size, int value) {
  return rank.device().full(DType::float32, {size}, static_cast<float>(value));
}

bool is_all(Rank& rank, const Array& array, int value) {
  return rank.device().download<float>(array) == std::vector(array.size(), static_cast<float>(value));
}

TEST_CASE("every exchange gives the bits of its plain twin", "[any]") {
  on_each_mesh([](Rank& rank) {
    for (std::uint32_t seed = 0; seed < 200; ++seed) {
      const Trial trial(rank, seed);
      trial.check(trial.start().wait());
    }
  });
}

TEST_CASE("each rank may wait in an order of its own, and drop some transfers", "[any]") {
  on_each_mesh([](Rank& rank) {
    constexpr std::uint32_t at_once = 16;
    std::mt19937 own_random(rank.index());
    for (std::uint32_t round = 0; round < 8; ++round) {
      std::vector<Trial> trials;
      std::vector<Transfer> transfers;
      for (std::uint32_t i = 0; i < at_once; ++i) {
        trials.emplace_back(rank, 1000 + round * at_once + i);
        transfers.push_back(trials.back().start());
      }
      std::vector<std::size_t> order(at_once);
      std::iota(order.begin(), order.end(), 0);
      std::shuffle(order.begin(), order.end(), own_random);
      if (round % 2 == 1) order.resize(at_once / 2);
      for (const std::size_t i : order) trials[i].check(transfers[i].wait());
    }
  });
}

TEST_CASE("a rank that drops a transfer and returns still does its part", "[any]") {
  on_each_mesh([](Rank& rank) {
    // Several megabytes for each member, and not a round number of them.
    Transfer transfer = rank.communicator().all_reduce(filled(rank, 4'300'001, 1), rank.mesh().active_axes());
    if (rank.is_first()) expect(is_all(rank, transfer.wait(), rank.mesh().size()), "a term from every rank");
  });
}

TEST_CASE("long parts of unequal sizes are gathered and summed", "[any][hosts]") {
  on_each_mesh([](Rank& rank) {
    // Between hosts, MPI takes 4 MiB of each part at a time.
    Communicator::Counts counts(rank.mesh().size(), 1000);
    counts.front() = 1'100'003;
    counts.back() = 2'200'001;
    std::vector<std::int32_t> whole(std::reduce(counts.begin(), counts.end()));
    std::iota(whole.begin(), whole.end(), 0);
    const Axes& all = rank.mesh().active_axes();
    const Array terms = rank.device().upload<std::int32_t>(whole, {std::ssize(whole)});
    const Array own_sums = rank.communicator().reduce_scatter(terms, all, counts).wait();
    const Array sums = rank.communicator().all_gather(own_sums, all, counts).wait();
    for (std::int32_t& value : whole) value *= rank.mesh().size();
    expect(rank.device().download<std::int32_t>(sums) == whole, "every sum in its place");
  });
}

TEST_CASE("transfers that nobody waits for or even joins do not disturb a later launch", "[any]") {
  for (const int value : {1, 2, 3}) {
    on_each_mesh([value](Rank& rank) {
      const Axes& all = rank.mesh().active_axes();
      for (const std::int64_t size : {3, 100'000}) {
        expect(is_all(rank, rank.communicator().all_gather(filled(rank, size, value), all).wait(), value),
               "this launch's values");
      }
      std::ignore = rank.communicator().all_gather(filled(rank, 100'000, -1), all);
      if (rank.is_first()) std::ignore = rank.communicator().all_gather(filled(rank, 100'000, -1), all);
    });
  }
}

TEST_CASE("exchanges of different groups may be started in different orders", "[four][hosts]") {
  CHECK_NOTHROW(launch({{"data", 2}, {"tensor", 2}}, patient(), [](Rank& rank) {
    std::vector<Axes> groups{{"tensor"}, {"data", "tensor"}};
    if (rank.coordinate("tensor") == 1) std::ranges::reverse(groups);
    Transfer first = rank.communicator().all_reduce(filled(rank, 5000, 1), groups[0]);
    Transfer second = rank.communicator().all_reduce(filled(rank, 5000, 1), groups[1]);
    expect(is_all(rank, first.wait(), rank.mesh().size_of(groups[0])), "the first group's size");
    expect(is_all(rank, second.wait(), rank.mesh().size_of(groups[1])), "the second group's size");
  }));
}

TEST_CASE("every rank may send before it receives", "[any]") {
  on_each_mesh([](Rank& rank) {
    const Axes& all = rank.mesh().active_axes();
    const int size = rank.mesh().size(), before = (rank.index() + size - 1) % size;
    if (size == 1) return;
    Transfer sent = rank.communicator().send(filled(rank, 100'000, rank.index()), all, (rank.index() + 1) % size);
    Transfer received = rank.communicator().receive(DType::float32, {100'000}, all, before);
    sent.wait();
    expect(is_all(rank, received.wait(), before), "the neighbour's values");
  });
}

TEST_CASE("traffic is counted by kind, axes and type", "[four]") {
  CHECK_NOTHROW(launch({{"data", 2}, {"tensor", 2}}, patient(), [](Rank& rank) {
    Communicator& communicator = rank.communicator();
    const Array eight = filled(rank, 8, 1);
    communicator.all_reduce(eight, {"data", "tensor"}).wait();
    communicator.all_reduce(eight, {"tensor", "expert", "data"}).wait();
    communicator.all_reduce(eight, {"expert"}).wait();
    communicator.all_gather(rank.device().full(DType::bfloat16, {5}, 1), {"data"}).wait();
    communicator.reduce_scatter(eight, {"tensor"}, {1, 7}).wait();
    communicator.all_to_all(eight, {"data"}).wait();

    const std::int64_t scattered = rank.coordinate("tensor") == 0 ? 28 : 4;
    const std::vector<Traffic> wanted{{Collective::all_reduce, {"data", "tensor"}, DType::float32, 2, 96},
                                      {Collective::all_gather, {"data"}, DType::bfloat16, 1, 10},
                                      {Collective::reduce_scatter, {"tensor"}, DType::float32, 1, scattered},
                                      {Collective::all_to_all, {"data"}, DType::float32, 1, 16}};
    const auto fields = [](const Traffic& t) { return std::tie(t.kind, t.axes, t.dtype, t.calls, t.bytes); };
    expect(std::ranges::equal(communicator.traffic(), wanted, {}, fields, fields), "four entries");
    expect(communicator.bytes_sent("data") == 122 && communicator.bytes_sent("tensor") == 96 + scattered, "the totals");
    communicator.reset_traffic();
    expect(communicator.traffic().empty(), "no entry after a reset");
  }));
}

TEST_CASE("a finished transfer holds no memory", "[any]") {
  on_each_mesh([](Rank& rank) {
    rank.communicator().all_reduce(filled(rank, 50'000, 1), rank.mesh().active_axes()).wait();
    expect(rank.device().usage().live_bytes == 0, "all memory back");
  });
}

TEST_CASE("bad arguments are refused before anything is sent", "[four]") {
  CHECK_NOTHROW(launch({{"data", 2}, {"tensor", 2}}, patient(), [](Rank& rank) {
    const auto refused = [](const std::string& words, const std::function<Transfer()>& call) {
      const std::string message = message_of<InputError>([&] { call().wait(); });
      expect(message.find(words) != std::string::npos, "'" + words + "' in: " + message);
    };
    Communicator& c = rank.communicator();
    const Array three = filled(rank, 3, 1);
    refused("named twice", [&] { return c.all_reduce(three, {"data", "data"}); });
    refused("no axis 'rack'", [&] { return c.all_reduce(three, {"rack"}); });
    refused("can be combined", [&] { return c.all_reduce(rank.device().empty(DType::e4m3, {4}), {"data"}); });
    refused("can be combined", [&] { return c.reduce_scatter(rank.device().empty(DType::float16, {4}), {"data"}); });
    refused("one count for each member", [&] { return c.all_gather(three, {"data"}, {3}); });
    refused("is not its size", [&] { return c.all_gather(three, {"data"}, {2, 2}); });
    refused("negative", [&] { return c.reduce_scatter(three, {"data"}, {4, -1}); });
    refused("do not add up", [&] { return c.reduce_scatter(three, {"data"}); });
    refused("for itself differ", [&] { return c.all_to_all(three, {"data"}, {1, 2}, {3, 3}); });
    refused("has no peer 2", [&] { return c.send(three, {"data"}, 2); });
    refused("has no peer", [&] { return c.receive(DType::float32, {3}, {"data"}, rank.coordinate("data")); });
    refused("no array", [&] { return c.all_gather(Array(), {"data"}); });
    refused("no array", [&] { return c.send(Array(), {"data"}, 1 - rank.coordinate("data")); });
    expect(c.traffic().empty(), "no traffic");
    rank.barrier();
  }));
}

// Hidden by default, since it takes over 2 GiB.
TEST_CASE("a part may have more than 2^31 bytes", "[.][large][hosts]") {
  CHECK_NOTHROW(launch({{"data", 2}}, patient(), [](Rank& rank) {
    constexpr std::int64_t size = (std::int64_t{1} << 29) + 1001;
    constexpr std::int64_t step = size / 997;
    const std::int64_t sent = rank.is_first() ? size : 0;
    // Zeros from calloc take no memory until they are written.
    const std::unique_ptr<std::int32_t, void (*)(void*)> input(static_cast<std::int32_t*>(std::calloc(size, 4)),
                                                               std::free);
    for (std::int64_t i = sent - 1; i >= 0; i -= step) input.get()[i] = static_cast<std::int32_t>(i);
    const Array output = rank.communicator()
                             .all_to_all(Array::borrow(input.get(), {sent}), {"data"}, {0, sent}, {size - sent, 0})
                             .wait();
    expect(output.size() == size - sent, "all elements");
    for (std::int64_t i = output.size() - 1; i >= 0; i -= step) {
      expect(output.data<std::int32_t>()[i] == i, "element " + std::to_string(i) + " in its place");
    }
  }));
}

}  // namespace
}  // namespace tessera::test
