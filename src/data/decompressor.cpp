#include "data/decompressor.hpp"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <new>
#include <utility>

#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

class GzipDecompressor final : public Decompressor {
 public:
  explicit GzipDecompressor(std::string name) : name_(std::move(name)) {
    constexpr int with_gzip_header = 16;
    if (inflateInit2(&stream_, MAX_WBITS + with_gzip_header) != Z_OK) throw std::bad_alloc();
  }
  ~GzipDecompressor() override { inflateEnd(&stream_); }

  std::size_t expand(std::string_view& input, std::span<char> output) override {
    if (is_complete_) inflateReset(&stream_);
    stream_.next_in = reinterpret_cast<const Bytef*>(input.data());
    stream_.avail_in = static_cast<uInt>(input.size());
    stream_.next_out = reinterpret_cast<Bytef*>(output.data());
    stream_.avail_out = static_cast<uInt>(output.size());
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
      refuse(name_, "its gzip data is damaged: {}", stream_.msg != nullptr ? stream_.msg : zError(status));
    is_complete_ = status == Z_STREAM_END;
    input.remove_prefix(input.size() - stream_.avail_in);
    return output.size() - stream_.avail_out;
  }

 private:
  std::string name_;
  z_stream stream_{};
};

class ZstdDecompressor final : public Decompressor {
 public:
  explicit ZstdDecompressor(std::string name) : name_(std::move(name)) {
    if (!context_) throw std::bad_alloc();
  }

  std::size_t expand(std::string_view& input, std::span<char> output) override {
    ZSTD_inBuffer in{input.data(), input.size(), 0};
    ZSTD_outBuffer out{output.data(), output.size(), 0};
    const std::size_t status = ZSTD_decompressStream(context_.get(), &out, &in);
    if (ZSTD_getErrorCode(status) == ZSTD_error_frameParameter_windowTooLarge)
      refuse(name_,
             "needs a zstd window of more than 128 MiB, which is the limit; pipe it in from 'zstd -dc --long=31'");
    if (ZSTD_isError(status) != 0) refuse(name_, "its zstd data is damaged: {}", ZSTD_getErrorName(status));
    is_complete_ = status == 0;
    input.remove_prefix(in.pos);
    return out.pos;
  }

 private:
  std::string name_;
  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

}  // namespace

std::unique_ptr<Decompressor> Decompressor::for_start(std::string_view start, const std::string& name) {
  if (start.starts_with("\x1F\x8B")) return std::make_unique<GzipDecompressor>(name);
  // The second is a skippable frame, with which pzstd starts.
  if (start == "\x28\xB5\x2F\xFD" || start == "\x50\x2A\x4D\x18") return std::make_unique<ZstdDecompressor>(name);
  return nullptr;
}

}  // namespace tessera::detail
