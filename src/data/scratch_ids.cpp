#include "data/scratch_ids.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include "runtime/environment.hpp"

namespace tessera::detail {

void ScratchArray::append(std::span<const std::uint32_t> values) {
  tail_.insert(tail_.end(), values.begin(), values.end());
  if (std::ssize(tail_) < most_in_memory) return;
  if (!file_) {
    folder_ = process_environment("TMPDIR").value_or(::access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp");
    std::string name = folder_ + "/tessera-ids-XXXXXX";
    file_ = std::make_shared<Descriptor>(::mkostemp(name.data(), O_CLOEXEC));
    if (!*file_) throw_system_error(folder_, "keep token ids there; set TMPDIR", errno);
    ::unlink(name.c_str());
  }
  if (!file_->write(std::as_bytes(std::span(tail_))))
    throw_system_error(folder_, "keep token ids there; set TMPDIR", errno);
  stored_ += std::ssize(tail_);
  tail_.clear();
}

void ScratchArray::read(std::int64_t first, std::span<std::uint32_t> out) const {
  const std::int64_t from_file = std::clamp<std::int64_t>(stored_ - first, 0, std::ssize(out));
  if (from_file > 0 && file_->read(offset_ + 4 * first, std::as_writable_bytes(out.first(from_file))) != 4 * from_file)
    throw_system_error(folder_, "read token ids back", errno);
  if (from_file < std::ssize(out))
    std::copy_n(tail_.begin() + (first + from_file - stored_), out.size() - from_file, out.begin() + from_file);
}

void ScratchIds::append(std::span<const std::int32_t> ids, std::span<const std::uint8_t> marks) {
  std::vector<std::uint32_t> values(ids.size());
  for (std::size_t i = 0; i < ids.size(); ++i) values[i] = static_cast<std::uint32_t>(ids[i]) << 2 | marks[i];
  values_.append(values);
}

void ScratchIds::read(std::int64_t first, std::span<std::int64_t> out) const {
  std::vector<std::uint32_t> values(out.size());
  values_.read(first, values);
  std::ranges::transform(values, out.begin(), [](std::uint32_t value) { return value >> 2; });
}

void ScratchIds::read_marks(std::int64_t first, std::span<std::uint8_t> out) const {
  std::vector<std::uint32_t> values(out.size());
  values_.read(first, values);
  std::ranges::transform(values, out.begin(), [](std::uint32_t value) { return value & 3; });
}

}  // namespace tessera::detail
