#include "comm/stage_messages.hpp"

#include <tuple>

#include "runtime/scoped_value.hpp"

namespace tessera::detail {
namespace {

struct ParcelHeader {
  std::int64_t note_size = 0;
  bool has_array = false;
  DType dtype = DType::float32;
  Dims shape{};
};

void send_bytes(Rank& rank, std::span<const std::byte> bytes, int stage) {
  const Array array = rank.device().empty(DType::int8, {std::ssize(bytes)});
  rank.device().write(bytes, array);
  send_to_stage(rank, array, stage);
}

void receive_bytes(Rank& rank, std::span<std::byte> bytes, int stage) {
  rank.device().read(receive_from_stage(rank, DType::int8, {std::ssize(bytes)}, stage).wait(), bytes);
}

}  // namespace

void send_to_stage(Rank& rank, const Array& array, int stage) {
  const ScopedValue lane(rank.communicator().lane(), Lane::stages);
  std::ignore = rank.communicator().send(array, {Mesh::stage_axis}, stage);
}

Transfer receive_from_stage(Rank& rank, DType dtype, const Dims& shape, int stage) {
  const ScopedValue lane(rank.communicator().lane(), Lane::stages);
  return rank.communicator().receive(dtype, shape, {Mesh::stage_axis}, stage);
}

void send_parcel(Rank& rank, const StageParcel& parcel, int stage) {
  ParcelHeader header{std::ssize(parcel.note)};
  if (parcel.array) header = {header.note_size, true, parcel.array.dtype(), parcel.array.shape()};
  send_bytes(rank, std::as_bytes(std::span(&header, 1)), stage);
  send_bytes(rank, std::as_bytes(std::span(parcel.note)), stage);
  if (parcel.array) send_to_stage(rank, parcel.array, stage);
}

StageParcel receive_parcel(Rank& rank, int stage) {
  ParcelHeader header;
  receive_bytes(rank, std::as_writable_bytes(std::span(&header, 1)), stage);
  StageParcel parcel{std::string(header.note_size, '\0')};
  receive_bytes(rank, std::as_writable_bytes(std::span(parcel.note)), stage);
  if (header.has_array) parcel.array = receive_from_stage(rank, header.dtype, header.shape, stage).wait();
  return parcel;
}

}  // namespace tessera::detail
