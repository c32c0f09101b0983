#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "tessera/runtime/dtype.hpp"

namespace tessera {
namespace detail {
struct Json;
}

/// A model's `config.json`, as a value. Dots in a key reach into objects, and a null counts as absent.
///
/// A getter's `T` is `bool`, `std::int64_t`, `double`, `std::string`, or a `std::vector` of integers or strings. A
/// value of another type is an `InputError`: 1e4 is an integer, but 1.5 and "3" are not.
class ModelConfig {
 public:
  /// The object in which a multimodal release keeps its language model's settings.
  static constexpr std::string_view text_section = "text_config";

  /// Reads a JSON file, or the `config.json` of a folder.
  static ModelConfig read(const std::filesystem::path& folder_or_file);
  /// Parses a JSON object. Messages about it will start with `origin`.
  static ModelConfig parse(std::string_view json, std::string origin);

  /// The file or preset that it came from.
  const std::string& origin() const { return origin_; }

  /// Whether the key has a value other than null.
  bool contains(std::string_view key) const;
  /// The keys of an object, or of the top level, in order and with those that are null. None if it is absent.
  std::vector<std::string> keys(std::string_view object = {}) const;

  /// The value, if there is one.
  template <class T>
  std::optional<T> find(std::string_view key) const;
  /// The value, which must be there.
  template <class T>
  T get(std::string_view key) const {
    if (std::optional<T> value = find<T>(key)) return *std::move(value);
    refuse(key, "the model needs it");
  }
  /// The value, or else `fallback`.
  template <class T>
  T get(std::string_view key, const std::type_identity_t<T>& fallback) const {
    return find<T>(key).value_or(fallback);
  }
  /// A `std::int64_t` or `double` that must lie from `least` to `most`. Without a fallback, it must be there.
  template <class T>
  T get_in_range(std::string_view key, std::optional<std::type_identity_t<T>> fallback, std::type_identity_t<T> least,
                 std::type_identity_t<T> most) const;

  /// The language model's settings: `text_config` if there is one, and otherwise this config.
  ModelConfig text_settings() const;
  /// The path of one of those settings: "text_config.`key`" or just `key`.
  std::string text_key(std::string_view key) const;

  /// `model_type`, which must be there.
  std::string model_type() const;
  /// `eos_token_id`, whether it is one id, a list or absent, here or else under `text_config`.
  std::vector<std::int32_t> end_of_sequence_ids() const;

  /// Throws an `InputError` with the origin, the key, its value and `reason`.
  [[noreturn]] void refuse(std::string_view key, std::string_view reason) const;
  /// Throws an `InputError` with a suggestion, unless the key is in this config or in `known`. Call it before `set`.
  void check_key(std::string_view key, const std::vector<std::string>& known) const;

  /// Replaces or adds a key. `value` is JSON, or else taken as a string.
  void set(std::string_view key, std::string_view value);
  /// Removes a key, if it is there.
  void erase(std::string_view key);
  /// Records the weights' type under `dtype` and `torch_dtype`, whichever are there, or else under the latter.
  /// `text_config` is kept in step.
  void set_dtype(DType dtype);

  /// Every key, known or not, in the original order.
  std::string json() const;
  /// Creates the folder if need be, and replaces its `config.json` in one step.
  void write(const std::filesystem::path& folder) const;

 private:
  ModelConfig(detail::Json root, std::string origin);

  std::shared_ptr<const detail::Json> root_;
  std::string origin_;
};

}  // namespace tessera
