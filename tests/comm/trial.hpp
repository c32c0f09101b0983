#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tessera/runtime/rank.hpp"

namespace tessera::test {

/// One random exchange and its plain twin. Every rank draws the same trial, and so knows what all the others give.
class Trial {
 public:
  Trial(Rank& rank, std::uint32_t seed);

  Transfer start() const;
  /// Throws unless `result` has the bits that the twin computes. `Array()` is the result of a send.
  void check(const Array& result) const;

 private:
  using Bytes = std::vector<std::byte>;

  std::int64_t count(int from, int to) const;
  Communicator::Counts counts(bool outgoing) const;
  Bytes piece(int from, int to) const;
  Bytes expected() const;
  Array upload(const Bytes& bytes) const;

  Rank& rank_;
  std::uint32_t seed_;
  Collective kind_{};  // `send` stands for a message from the first member to the last.
  Reduction reduction_ = Reduction::sum;
  DType dtype_{};
  Axes axes_;
  std::vector<int> group_;
  int members_ = 0;
  int own_ = 0;
  bool ragged_ = false;
  std::vector<std::int64_t> sizes_;
};

}  // namespace tessera::test
