#include "tessera/io/model_config.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "formats/config_json.hpp"
#include "formats/config_spelling.hpp"
#include "formats/file.hpp"
#include "formats/model_files.hpp"
#include "runtime/refuse.hpp"

namespace tessera {
namespace {

using detail::Json;
using Kind = Json::Kind;

// Keys are searched one by one, and suggestions spell out the path of each.
constexpr std::size_t max_config_keys = 10'000, max_config_path_bytes = 1024;

// Returns how many keys there are in `object` and the objects within it.
std::size_t count_keys(const Json& object, std::size_t prefix_bytes, const std::string& origin) {
  std::size_t count = object.items.size();
  for (const Json& member : object.items) {
    const std::size_t path_bytes = prefix_bytes + member.key.size();
    if (path_bytes > max_config_path_bytes) {
      detail::refuse(origin, "the key {} has a path of {} bytes, and the limit is {}",
                     Json::string(member.key).excerpt(), path_bytes, max_config_path_bytes);
    }
    if (member.kind == Kind::object) count += count_keys(member, path_bytes + 1, origin);
  }
  return count;
}

// Splits off the name of a member of `object`. A key that itself holds dots wins over a path.
std::string_view take_name(const Json& object, std::string_view& key) {
  const std::size_t dot = object.find(key) != nullptr ? std::string_view::npos : key.find('.');
  const std::string_view name = key.substr(0, dot);
  key = dot == std::string_view::npos ? std::string_view() : key.substr(dot + 1);
  return name;
}

// The value at a dotted key, or null if that is absent or null.
const Json* locate(const Json& root, std::string_view key) {
  const Json* value = &root;
  while (value != nullptr && !key.empty()) value = value->find(take_name(*value, key));
  return value != nullptr && value->kind != Kind::null ? value : nullptr;
}

void collect_keys(const Json& object, const std::string& prefix, std::vector<std::string>& keys) {
  for (const Json& member : object.items) {
    keys.push_back(prefix + member.key);
    if (member.kind == Kind::object) collect_keys(member, prefix + member.key + ".", keys);
  }
}

Json parse_or_quote(std::string_view value) {
  try {
    return Json::parse(value, "");
  } catch (const InputError&) {
    return Json::string(std::string(value));
  }
}

template <class T>
struct Reader;

template <>
struct Reader<bool> {
  static std::string expected() { return "true or false"; }
  static std::optional<bool> read(const Json& value) {
    return value.kind == Kind::boolean ? std::optional(value.text == "true") : std::nullopt;
  }
};

template <>
struct Reader<std::int64_t> {
  static std::string expected() { return "an integer"; }
  static std::optional<std::int64_t> read(const Json& value) { return value.as_integer(); }
};

template <>
struct Reader<double> {
  static std::string expected() { return "a number"; }
  static std::optional<double> read(const Json& value) {
    const std::optional<double> number = value.as_number();
    return number && std::isfinite(*number) ? number : std::nullopt;
  }
};

template <>
struct Reader<std::string> {
  static std::string expected() { return "a string"; }
  static std::optional<std::string> read(const Json& value) {
    return value.kind == Kind::string ? std::optional(value.text) : std::nullopt;
  }
};

template <class T>
struct Reader<std::vector<T>> {
  static std::string expected() { return "a list in which each item is " + Reader<T>::expected(); }
  static std::optional<std::vector<T>> read(const Json& value) {
    if (value.kind != Kind::array) return std::nullopt;
    std::vector<T> list;
    for (const Json& item : value.items) {
      std::optional<T> element = Reader<T>::read(item);
      if (!element) return std::nullopt;
      list.push_back(*std::move(element));
    }
    return list;
  }
};

}  // namespace

ModelConfig::ModelConfig(Json root, std::string origin)
    : root_(std::make_shared<Json>(std::move(root))), origin_(std::move(origin)) {
  if (root_->kind != Kind::object) detail::refuse(origin_, "holds {}, not a JSON object", root_->excerpt());
  if (const std::size_t count = count_keys(*root_, 0, origin_); count > max_config_keys)
    detail::refuse(origin_, "has {} keys, and the limit is {}", count, max_config_keys);
}

ModelConfig ModelConfig::read(const std::filesystem::path& folder_or_file) {
  const std::filesystem::path file =
      detail::is_folder(folder_or_file) ? folder_or_file / detail::model_files::config : folder_or_file;
  return {detail::read_config_json(file), file};
}

ModelConfig ModelConfig::parse(std::string_view json, std::string origin) {
  Json root = detail::parse_config_json(json, origin);
  return {std::move(root), std::move(origin)};
}

bool ModelConfig::contains(std::string_view key) const { return locate(*root_, key) != nullptr; }

std::vector<std::string> ModelConfig::keys(std::string_view object) const {
  const Json* value = locate(*root_, object);
  if (value == nullptr) return {};
  if (value->kind != Kind::object) refuse(object, "it must be an object");
  std::vector<std::string> names(value->items.size());
  std::ranges::transform(value->items, names.begin(), &Json::key);
  return names;
}

template <class T>
std::optional<T> ModelConfig::find(std::string_view key) const {
  const Json* value = locate(*root_, key);
  if (value == nullptr) return std::nullopt;
  std::optional<T> result = Reader<T>::read(*value);
  if (!result) refuse(key, "it must be " + Reader<T>::expected());
  return result;
}

template std::optional<bool> ModelConfig::find(std::string_view) const;
template std::optional<std::int64_t> ModelConfig::find(std::string_view) const;
template std::optional<double> ModelConfig::find(std::string_view) const;
template std::optional<std::string> ModelConfig::find(std::string_view) const;
template std::optional<std::vector<std::int64_t>> ModelConfig::find(std::string_view) const;
template std::optional<std::vector<std::string>> ModelConfig::find(std::string_view) const;

template <class T>
T ModelConfig::get_in_range(std::string_view key, std::optional<std::type_identity_t<T>> fallback,
                            std::type_identity_t<T> least, std::type_identity_t<T> most) const {
  const T value = fallback ? get<T>(key, *fallback) : get<T>(key);
  if (value < least || value > most) refuse(key, fmt::format("it must be from {} to {}", least, most));
  return value;
}

template std::int64_t ModelConfig::get_in_range<std::int64_t>(std::string_view, std::optional<std::int64_t>,
                                                              std::int64_t, std::int64_t) const;
template double ModelConfig::get_in_range<double>(std::string_view, std::optional<double>, double, double) const;

std::string ModelConfig::text_key(std::string_view key) const {
  return contains(text_section) ? fmt::format("{}.{}", text_section, key) : std::string(key);
}

ModelConfig ModelConfig::text_settings() const {
  const Json* text = locate(*root_, text_section);
  return text != nullptr ? ModelConfig(*text, fmt::format("{}, {}", origin_, text_section)) : *this;
}

std::string ModelConfig::model_type() const { return get<std::string>("model_type"); }

std::vector<std::int32_t> ModelConfig::end_of_sequence_ids() const {
  constexpr std::string_view key = "eos_token_id";
  const Json* value = locate(*root_, key);
  if (value == nullptr)
    return contains(text_section) ? text_settings().end_of_sequence_ids() : std::vector<std::int32_t>();
  std::vector<std::int32_t> ids;
  for (const Json& item : value->kind == Kind::array ? value->items : std::vector{*value}) {
    const std::int64_t id = item.as_integer().value_or(-1);
    if (id < 0 || id > std::numeric_limits<std::int32_t>::max()) refuse(key, "it must be a token id or a list of them");
    ids.push_back(static_cast<std::int32_t>(id));
  }
  return ids;
}

void ModelConfig::refuse(std::string_view key, std::string_view reason) const {
  const Json* value = locate(*root_, key);
  detail::refuse(origin_, "'{}' is {}, but {}", key, value != nullptr ? value->excerpt() : "not set", reason);
}

void ModelConfig::check_key(std::string_view key, const std::vector<std::string>& known) const {
  std::vector<std::string> candidates = known;
  collect_keys(*root_, "", candidates);
  if (std::ranges::find(candidates, key) != candidates.end()) return;
  detail::refuse(origin_, "there is no setting '{}'{}", key, detail::suggest_for_typed_key(key, candidates));
}

void ModelConfig::set(std::string_view key, std::string_view value) {
  if (key.size() > max_config_path_bytes || fmt::format(".{}.", key).find("..") != std::string::npos)
    detail::refuse(origin_, "'{}' is not a key", key.substr(0, max_config_path_bytes));
  Json root = *root_;
  Json* object = &root;
  std::string_view rest = key;
  std::string_view name = take_name(root, rest);
  while (!rest.empty()) {
    object = &object->member(name);
    if (object->kind == Kind::null) object->kind = Kind::object;
    if (object->kind != Kind::object) {
      refuse(key.substr(0, key.size() - rest.size() - 1), fmt::format("it must be an object to hold '{}'", rest));
    }
    name = take_name(*object, rest);
  }
  Json parsed = parse_or_quote(value);
  // transformers refuses an integer where it expects a float.
  const auto is_fraction = [](const Json& number) { return number.text.find_first_of(".eE") != std::string::npos; };
  const Json* before = object->find(name);
  const bool numbers = before != nullptr && before->kind == Kind::number && parsed.kind == Kind::number;
  if (numbers && is_fraction(*before) && !is_fraction(parsed)) parsed.text += ".0";
  object->set(name, std::move(parsed));
  root_ = std::make_shared<Json>(std::move(root));
}

void ModelConfig::erase(std::string_view key) {
  Json root = *root_;
  Json* object = &root;
  std::string_view name = take_name(root, key);
  while (!key.empty()) {
    if (object->find(name) == nullptr) return;
    object = &object->member(name);
    name = take_name(*object, key);
  }
  std::erase_if(object->items, [name](const Json& member) { return member.key == name; });
  root_ = std::make_shared<Json>(std::move(root));
}

void ModelConfig::set_dtype(DType dtype) {
  if (dtype != DType::float32 && dtype != DType::bfloat16 && dtype != DType::float16) {
    detail::refuse(origin_, "a model's dtype is float32, bfloat16 or float16, not {}", to_string(dtype));
  }
  const bool has_new_key = root_->find("dtype") != nullptr;
  if (has_new_key) set("dtype", to_string(dtype));
  if (!has_new_key || root_->find("torch_dtype") != nullptr) set("torch_dtype", to_string(dtype));
  for (const char* name : {"dtype", "torch_dtype"}) {
    if (const std::string key = fmt::format("{}.{}", text_section, name); contains(key)) set(key, to_string(dtype));
  }
}

std::string ModelConfig::json() const { return root_->dump(2) + "\n"; }

void ModelConfig::write(const std::filesystem::path& folder) const {
  detail::make_folder(folder);
  detail::write_file(folder / detail::model_files::config, json());
}

}  // namespace tessera
