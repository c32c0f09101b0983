#include "tessera/formats/logits_file.hpp"

#include <fmt/format.h>

#include "formats/file.hpp"
#include "formats/output/places.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera {
namespace {

bool holds_logits(const std::filesystem::path& path) {
  try {
    const SafetensorsFile file(path);
    return file.tensors().size() == 1 && file.find("logits") != nullptr;
  } catch (const InputError&) {
    return detail::InputFile(path).size() == 0;
  }
}

SafetensorsWriter logits_writer(const std::filesystem::path& path, const Dims& shape) {
  LogitsFile::require_destination(path);
  return SafetensorsWriter(path, std::vector<SafetensorsWriter::Entry>{{"logits", DType::float32, shape}});
}

}  // namespace

void LogitsFile::require_destination(const std::filesystem::path& path) {
  detail::require_free_file(path);
  if (detail::entry_exists(path) && !holds_logits(path))
    throw InputError(fmt::format("--logits: {} holds something else than logits, and is not replaced", path.string()));
}

LogitsFile::LogitsFile(const std::filesystem::path& path, std::int64_t rows, std::int64_t length,
                       std::int64_t vocabulary)
    : writer_(logits_writer(path, {rows, length, vocabulary})) {}

}  // namespace tessera
