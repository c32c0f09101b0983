#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

namespace tessera::detail {

class ParameterState;

/// How many uses of a parameter the next backward pass has yet to go through. It only decides when sums start.
class OpenUses {
 public:
  /// `pass` numbers the rank's backward passes.
  void open(std::uint64_t pass) {
    count_ = pass == pass_ ? count_ + 1 : 1;
    pass_ = pass;
  }
  /// Returns whether that was the last.
  bool close(std::uint64_t pass) { return pass != pass_ || --count_ <= 0; }

 private:
  std::uint64_t pass_ = 0;
  std::int64_t count_ = 0;
};

/// The parameters whose paths agree up to their first number, such as `model.layers.3`. They travel together.
struct Layer {
  std::map<std::string, std::weak_ptr<ParameterState>> parameters;  ///< By the rest of the path.
  std::weak_ptr<Layer> previous, next;
  OpenUses uses;
};

}  // namespace tessera::detail
