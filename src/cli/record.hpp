#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tessera/runtime/dims.hpp"

namespace tessera::cli {

/// A JSON object that is being put together. It keeps the JSON library in one source file.
class Record {
 public:
  Record();
  Record(Record&&) noexcept;
  ~Record();

  /// A number that is not finite becomes null.
  Record& number(const std::string& key, double value);
  Record& integer(const std::string& key, std::int64_t value);
  Record& flag(const std::string& key, bool value);
  /// Bytes that are not UTF-8 become U+FFFD.
  Record& text(const std::string& key, std::string_view value);
  Record& list(const std::string& key, const std::vector<std::int32_t>& values);
  Record& list(const std::string& key, const std::vector<std::string>& values);
  Record& list(const std::string& key, const Dims& values);
  Record& list(const std::string& key, const std::vector<Record>& values);
  Record& table(const std::string& key, const std::vector<std::vector<std::int64_t>>& rows);
  Record& object(const std::string& key, const Record& value);

  /// Those that `number` has been given.
  std::vector<std::pair<std::string, double>> numbers() const;
  /// With its line feed.
  std::string line() const;

 private:
  struct Fields;
  std::unique_ptr<Fields> fields_;
};

}  // namespace tessera::cli
