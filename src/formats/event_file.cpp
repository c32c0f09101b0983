// A TFRecord file of TensorFlow's Event messages. The few fields are written here, to spare users a protobuf library.

#include "tessera/formats/event_file.hpp"

#include <unistd.h>

#include <bit>
#include <chrono>

#include "formats/output/log_file.hpp"
#include "formats/output/places.hpp"
#include "runtime/refuse.hpp"

namespace tessera {
namespace {

/// Field numbers of Event, SessionLog, Summary and Summary.Value.
constexpr int wall_time_field = 1, step_field = 2, version_field = 3, summary_field = 5, session_field = 7;
constexpr int status_field = 1, value_field = 1, tag_field = 1, scalar_field = 2;
constexpr int session_start = 1;

template <class Bits>
std::string little_endian(Bits bits) {
  std::string bytes;
  for (std::size_t i = 0; i < sizeof bits; ++i) bytes += static_cast<char>(bits >> (8 * i));
  return bytes;
}

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string integer_field(int number, std::uint64_t value) { return varint(number << 3) + varint(value); }
std::string double_field(int number, double value) {
  return varint(number << 3 | 1) + little_endian(std::bit_cast<std::uint64_t>(value));
}
std::string bytes_field(int number, const std::string& bytes) {
  return varint(number << 3 | 2) + varint(bytes.size()) + bytes;
}
std::string float_field(int number, float value) {
  return varint(number << 3 | 5) + little_endian(std::bit_cast<std::uint32_t>(value));
}

/// The bytes, followed by their masked CRC-32C.
std::string with_checksum(const std::string& bytes) {
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0x82F63B78U;
  }
  return bytes + little_endian(std::rotr(~crc, 15) + 0xA282EAD8U);
}

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

EventFile::EventFile(const std::filesystem::path& folder, std::int64_t first_step) {
  detail::require_unprotected(folder);
  detail::make_folder(folder);
  // TensorBoard reads a folder's files in the order of their names.
  file_ = std::make_shared<detail::LogFile>(
      folder / fmt::format("events.out.tfevents.{:.6f}.tessera.{}", seconds_since_1970(), ::getpid()));
  write_event(0, bytes_field(version_field, "brain.Event:2"));
  write_event(first_step, bytes_field(session_field, integer_field(status_field, session_start)));
}

void EventFile::write(std::int64_t step, const std::vector<std::pair<std::string, double>>& scalars) {
  std::string summary;
  for (const auto& [tag, value] : scalars) {
    summary +=
        bytes_field(value_field, bytes_field(tag_field, tag) + float_field(scalar_field, static_cast<float>(value)));
  }
  write_event(step, bytes_field(summary_field, summary));
}

void EventFile::write_event(std::int64_t step, const std::string& contents) {
  const std::string event =
      double_field(wall_time_field, seconds_since_1970()) + integer_field(step_field, step) + contents;
  file_->append(with_checksum(little_endian<std::uint64_t>(event.size())) + with_checksum(event));
}

}  // namespace tessera
