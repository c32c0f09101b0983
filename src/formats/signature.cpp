#include "formats/signature.hpp"

namespace tessera::detail {

std::optional<std::string_view> foreign_format(std::string_view start) {
  using namespace std::string_view_literals;
  struct Signature {
    std::string_view magic, description;
  };
  static constexpr Signature signatures[] = {
      {"version https://git-lfs", "a Git LFS pointer; run 'git lfs pull' to fetch the real file"},
      {"\xFF\xFE\0\0"sv, "UTF-32 text; save it as UTF-8"},
      {"\0\0\xFE\xFF"sv, "UTF-32 text; save it as UTF-8"},
      {"\xFF\xFE", "UTF-16 text; save it as UTF-8"},
      {"\xFE\xFF", "UTF-16 text; save it as UTF-8"},
      {"\x1F\x8B", "compressed with gzip; decompress it first"},
      {"\x28\xB5\x2F\xFD", "compressed with zstd; decompress it first"},
      {"\xFD\x37zXZ", "compressed with xz; decompress it first"},
      {"BZh91AY&SY", "compressed with bzip2; decompress it first"},
      {"PK\x03\x04", "a zip archive, as .npz, .docx and PyTorch files are; extract or convert it first"},
      {"PAR1\x15", "a Parquet table; convert it first"},
      {"%PDF-", "a PDF document; extract its text first"},
      {"GGUF\x03", "a GGUF model; use the safetensors release"},
  };
  for (const Signature& signature : signatures) {
    if (start.starts_with(signature.magic)) return signature.description;
  }
  return std::nullopt;
}

}  // namespace tessera::detail
