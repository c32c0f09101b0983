#include "data/byte_stream.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "data/decompressor.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

constexpr std::size_t stream_block_bytes = 1 << 16;

}  // namespace

void check_expansion(const std::string& name, std::int64_t stored, std::int64_t expanded) {
  if (expanded <= free_expanded_bytes || expanded / max_expansion <= stored) return;
  refuse(name, "expands to more than {} times its size, which is the limit; if it really is data, decompress it first",
         max_expansion);
}

bool is_stream(const std::filesystem::path& path) {
  std::error_code ignored;
  return path == "-" || std::filesystem::is_other(path, ignored);
}

std::string input_name(const std::filesystem::path& path) { return path == "-" ? "standard input" : path.string(); }

ByteStream::ByteStream(std::filesystem::path path)
    : path_(std::move(path)), name_(input_name(path_)), is_stream_(is_stream(path_)) {
  descriptor_.reset(path_ == "-" ? ::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                    : is_stream_ ? ::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY)
                                 : ::fcntl(InputFile(path_).descriptor().get(), F_DUPFD_CLOEXEC, 0));
  if (!descriptor_) throw_system_error(name_, "open it", errno);
  if (::isatty(descriptor_.get()) == 1) refuse(name_, "is a terminal; pipe the data in, or name its file");
  decompressor_ = Decompressor::for_start(peek(4), name_);
  if (!decompressor_) return;
  compressed_ = std::exchange(ready_, {});
  unexpanded_ = compressed_;
  has_ended_ = false;
}

ByteStream::~ByteStream() = default;

bool ByteStream::read_stored(std::string& out) {
  const std::size_t before = out.size();
  out.resize(before + stream_block_bytes);
  ssize_t count = 0;
  while ((count = ::read(descriptor_.get(), out.data() + before, stream_block_bytes)) < 0) {
    if (errno != EINTR && errno != EAGAIN) throw_system_error(name_, "read it", errno);
    pollfd readable{descriptor_.get(), POLLIN, 0};  // The parent process may have made the pipe non-blocking.
    ::poll(&readable, 1, -1);
  }
  out.resize(before + count);
  stored_bytes_ += count;
  return count > 0;
}

bool ByteStream::expand() {
  if (unexpanded_.empty()) {
    compressed_.clear();
    read_stored(compressed_);
    unexpanded_ = compressed_;
  }
  const bool has_input = !unexpanded_.empty();
  if (!has_input && decompressor_->is_complete()) return false;
  const std::size_t before = ready_.size();
  ready_.resize(before + stream_block_bytes);
  const std::size_t count = decompressor_->expand(unexpanded_, std::span(ready_).subspan(before));
  ready_.resize(before + count);
  if (!has_input && count == 0 && !decompressor_->is_complete())
    refuse(name_, "is truncated: its compressed data stops after {} bytes", stored_bytes_);
  expanded_bytes_ += static_cast<std::int64_t>(count);
  check_expansion(name_, stored_bytes_ - std::ssize(unexpanded_), expanded_bytes_);
  return true;
}

std::string_view ByteStream::peek(std::size_t count) {
  if (ready_.size() - taken_ < count) ready_.erase(0, std::exchange(taken_, 0));
  while (ready_.size() - taken_ < count && !has_ended_) has_ended_ = !(decompressor_ ? expand() : read_stored(ready_));
  return std::string_view(ready_).substr(taken_, count);
}

std::string_view ByteStream::read(std::size_t count) {
  // Looking ahead while the expansion is suspect refuses such a file before any of it is tokenized, which is slow.
  while (decompressor_ && !has_ended_ && expanded_bytes_ / max_expansion > stored_bytes_ - std::ssize(unexpanded_))
    has_ended_ = !expand();
  const std::string_view bytes = peek(count);
  taken_ += bytes.size();
  return bytes;
}

}  // namespace tessera::detail
