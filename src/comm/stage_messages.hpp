#pragma once
// Messages to the rank that has this one's place in another pipeline stage.
//
// A GPU's sends and receives run in order and are not buffered. So all ranks must start theirs in one common order.

#include <string>

#include "tessera/runtime/rank.hpp"

namespace tessera::detail {

/// It does not wait. The array must not change afterwards.
void send_to_stage(Rank& rank, const Array& array, int stage);
Transfer receive_from_stage(Rank& rank, DType dtype, const Dims& shape, int stage);

/// An array with a few of the host's bytes. The receiver need know nothing of either, but its host waits for them.
struct StageParcel {
  std::string note;
  Array array{};
};
void send_parcel(Rank& rank, const StageParcel& parcel, int stage);
StageParcel receive_parcel(Rank& rank, int stage);

}  // namespace tessera::detail
