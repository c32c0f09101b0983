#include "comm/mpi/group_calls.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <memory>
#include <vector>

#include "comm/methods.hpp"
#include "comm/mpi/waiting.hpp"

namespace tessera::detail::mpi {
namespace {

using Bytes = std::span<std::byte>;

Bytes bytes_of(const Array& array) { return {array.view().data(), static_cast<std::size_t>(array.bytes())}; }

/// The most that one call takes for each member. MPI counts in `int`, and makes copies of what it sums.
std::size_t bytes_per_member(std::size_t members) {
  return std::min(std::size_t{4} << 20, (std::size_t{1} << 30) / members / 4 * 4);
}

Bytes stretch_of(Bytes bytes, std::size_t first, std::size_t most) {
  bytes = bytes.subspan(std::min(first, bytes.size()));
  return bytes.first(std::min(most, bytes.size()));
}

template <class T, Reduction reduction>
void fold(void* terms, void* totals, int* count, MPI_Datatype* /*type*/) {
  for (int i = 0; i < *count; ++i) {
    T& total = static_cast<T*>(totals)[i];
    const auto a = static_cast<float>(static_cast<const T*>(terms)[i]), b = static_cast<float>(total);
    total = static_cast<T>(reduction == Reduction::sum ? a + b : b > a || std::isnan(b) ? b : a);
  }
}

/// An exchange's type and reduction in MPI's terms. MPI has no bfloat16, and its maximum may lose a NaN.
class Arithmetic {
 public:
  explicit Arithmetic(const Exchange& exchange) {
    const DType dtype = exchange.input.dtype();
    const bool sums = exchange.reduction == Reduction::sum;
    type = dtype == DType::int32 ? MPI_INT32_T : dtype == DType::float32 ? MPI_FLOAT : MPI_UINT16_T;
    op = sums ? MPI_SUM : MPI_MAX;
    if (dtype == DType::int32 || (dtype == DType::float32 && sums)) return;
    MPI_User_function* function = dtype == DType::float32 ? fold<float, Reduction::max>
                                  : sums                  ? fold<bfloat16, Reduction::sum>
                                                          : fold<bfloat16, Reduction::max>;
    check(MPI_Op_create(function, /*commute=*/1, &op), "MPI_Op_create");
  }
  Arithmetic(const Arithmetic&) = delete;
  Arithmetic& operator=(const Arithmetic&) = delete;
  ~Arithmetic() {
    if (op != MPI_SUM && op != MPI_MAX) MPI_Op_free(&op);
  }

  MPI_Datatype type;
  MPI_Op op;
};

/// The members' parts of `array`, in the order of `ranks`.
std::vector<Bytes> parts_in_order(const Array& array, const std::vector<std::int64_t>& counts,
                                  const std::vector<int>& group, std::span<const int> ranks) {
  std::map<int, Bytes> by_rank;
  Bytes rest = bytes_of(array);
  for (std::size_t member = 0; member < group.size(); ++member) {
    const auto size = static_cast<std::size_t>(counts[member] * size_of(array.dtype()));
    by_rank[group[member]] = rest.first(size);
    rest = rest.subspan(size);
  }
  std::vector<Bytes> parts;
  parts.reserve(ranks.size());
  for (const int rank : ranks) parts.push_back(by_rank.at(rank));
  return parts;
}

/// What one call takes of each part, as one buffer. That is the parts' own memory if they follow each other in it.
class Round {
 public:
  Round(const std::vector<Bytes>& parts, std::size_t first, std::size_t most, std::size_t element_bytes) {
    std::size_t total = 0;
    bool in_one_piece = true;
    for (const Bytes part : parts) {
      const Bytes stretch = stretches_.emplace_back(stretch_of(part, first, most));
      counts.push_back(static_cast<int>(stretch.size() / element_bytes));
      offsets.push_back(static_cast<int>(total / element_bytes));
      if (total == 0) data = stretch.data();
      in_one_piece &= stretch.empty() || stretch.data() - data == static_cast<std::ptrdiff_t>(total);
      total += stretch.size();
    }
    if (in_one_piece) return;
    buffer_ = std::make_unique_for_overwrite<std::byte[]>(total);
    data = buffer_.get();
  }

  void pack() const {
    std::byte* next = data;
    for (std::size_t i = 0; buffer_ && i < stretches_.size(); ++i) next = std::ranges::copy(stretches_[i], next).out;
  }
  void unpack() const {
    const std::byte* next = data;
    for (std::size_t i = 0; buffer_ && i < stretches_.size(); next += stretches_[i++].size())
      std::copy_n(next, stretches_[i].size(), stretches_[i].data());
  }

  std::byte* data = nullptr;
  std::vector<int> counts, offsets;

 private:
  std::vector<Bytes> stretches_;
  std::unique_ptr<std::byte[]> buffer_;
};

std::size_t longest(const std::vector<Bytes>& parts) { return std::ranges::max(parts, {}, &Bytes::size).size(); }

void all_reduce(const Exchange& exchange, MPI_Comm communicator) {
  const Arithmetic arithmetic(exchange);
  const Bytes input = bytes_of(exchange.input), output = bytes_of(exchange.output);
  const auto count_of = [&](Bytes bytes) {
    return static_cast<int>(std::ssize(bytes) / size_of(exchange.input.dtype()));
  };
  if (mpi_sums_in_tree(exchange)) {
    // Open MPI's non-blocking sum is a tree at this size, whatever the blocking one is set to.
    MPI_Request request = MPI_REQUEST_NULL;
    check(MPI_Iallreduce(input.data(), output.data(), count_of(input), arithmetic.type, arithmetic.op, communicator,
                         &request),
          "MPI_Iallreduce");
    return check(MPI_Wait(&request, MPI_STATUS_IGNORE), "MPI_Iallreduce");
  }
  const std::size_t most = exchange.group.size() * bytes_per_member(exchange.group.size());
  for (std::size_t first = 0; first < input.size(); first += most) {
    const Bytes terms = stretch_of(input, first, most);
    check(MPI_Allreduce(terms.data(), &output[first], count_of(terms), arithmetic.type, arithmetic.op, communicator),
          "MPI_Allreduce");
  }
}

void all_gather(const Exchange& exchange, MPI_Comm communicator, std::span<const int> ranks) {
  const std::vector<Bytes> parts = parts_in_order(exchange.output, exchange.output_counts, exchange.group, ranks);
  const std::size_t most = bytes_per_member(ranks.size()), end = longest(parts);
  for (std::size_t first = 0; first < end; first += most) {
    const Round round(parts, first, most, 1);
    const Bytes own = stretch_of(bytes_of(exchange.input), first, most);
    check(MPI_Allgatherv(own.data(), static_cast<int>(own.size()), MPI_BYTE, round.data, round.counts.data(),
                         round.offsets.data(), MPI_BYTE, communicator),
          "MPI_Allgatherv");
    round.unpack();
  }
}

void reduce_scatter(const Exchange& exchange, MPI_Comm communicator, std::span<const int> ranks) {
  const Arithmetic arithmetic(exchange);
  const std::vector<Bytes> parts = parts_in_order(exchange.input, exchange.input_counts, exchange.group, ranks);
  const std::size_t most = bytes_per_member(ranks.size()), end = longest(parts);
  for (std::size_t first = 0; first < end; first += most) {
    const Round round(parts, first, most, size_of(exchange.input.dtype()));
    round.pack();
    check(MPI_Reduce_scatter(round.data, stretch_of(bytes_of(exchange.output), first, most).data(), round.counts.data(),
                             arithmetic.type, arithmetic.op, communicator),
          "MPI_Reduce_scatter");
  }
}

}  // namespace

void call_collective(const Exchange& exchange, MPI_Comm communicator, std::span<const int> ranks) {
  if (exchange.kind == Collective::all_reduce) return all_reduce(exchange, communicator);
  if (exchange.kind == Collective::all_gather) return all_gather(exchange, communicator, ranks);
  reduce_scatter(exchange, communicator, ranks);
}

}  // namespace tessera::detail::mpi
