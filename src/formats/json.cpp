#include "formats/json.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "formats/file.hpp"
#include "formats/signature.hpp"
#include "runtime/parse_number.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

using Kind = Json::Kind;

// Receives the parser's events.
class Builder {
 public:
  Builder(const std::string& origin, bool one_line) : origin_(origin), one_line_(one_line) {}

  Json take() { return std::move(open_.front().items.front()); }

  bool null() { return add({}); }
  bool boolean(bool value) { return add({Kind::boolean, value ? "true" : "false"}); }
  bool number_integer(std::int64_t value) { return add(Json::integer(value)); }
  bool number_unsigned(std::uint64_t value) { return add({Kind::number, std::to_string(value)}); }
  bool number_float(double /*value*/, std::string literal) {
    std::ranges::replace(literal, ',', '.');  // The parser substitutes the locale's decimal point.
    return add({Kind::number, std::move(literal)});
  }
  bool string(std::string& value) { return add(Json::string(value)); }
  static bool binary(nlohmann::json::binary_t& /*value*/) { return false; }
  bool key(std::string& name) {
    if (name.size() > max_json_key_bytes)
      refuse(origin_, "has a key of {} bytes, and the limit is {}", name.size(), max_json_key_bytes);
    key_ = name;
    return true;
  }
  bool start_array(std::size_t /*size*/) { return open(Kind::array); }
  bool start_object(std::size_t /*size*/) { return open(Kind::object); }
  bool end_array() { return close(); }
  bool end_object() {
    std::vector<std::string_view> keys;
    for (const Json& member : open_.back().items) keys.emplace_back(member.key);
    std::ranges::sort(keys);
    const auto repeated = std::ranges::adjacent_find(keys);
    if (repeated != keys.end()) refuse(origin_, "'{}' appears twice", *repeated);
    return close();
  }
  bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const std::exception& error) {
    const std::string_view message = error.what();
    const std::size_t column = one_line_ ? message.find("column ") : std::string_view::npos;
    refuse(origin_, "not valid JSON: {}",
           message.substr(column != std::string_view::npos ? column : message.find("] ") + 2, 240));
  }

 private:
  bool add(Json value) {
    open_.back().add(std::exchange(key_, {}), std::move(value));
    return true;
  }
  bool open(Kind kind) {
    open_.push_back({.kind = kind, .key = std::exchange(key_, {})});
    return true;
  }
  bool close() {
    Json done = std::move(open_.back());
    open_.pop_back();
    key_ = done.key;
    return add(std::move(done));
  }

  const std::string& origin_;
  bool one_line_;
  std::vector<Json> open_{Json::array()};
  std::string key_;
};

std::string quote(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

void print(const Json& value, std::size_t indent, std::size_t depth, std::string& out) {
  const auto new_line = [&](std::size_t level) {
    if (indent > 0 && !value.items.empty()) out.append("\n").append(level * indent, ' ');
  };
  const bool object = value.kind == Kind::object;
  if (!object && value.kind != Kind::array) {
    out += value.kind == Kind::null ? "null" : value.kind == Kind::string ? quote(value.text) : value.text;
    return;
  }
  out += object ? '{' : '[';
  for (const Json& item : value.items) {
    if (&item != value.items.data()) out += ',';
    new_line(depth + 1);
    if (object) out.append(quote(item.key)).append(indent > 0 ? ": " : ":");
    print(item, indent, depth + 1, out);
  }
  new_line(depth);
  out += object ? '}' : ']';
}

void check_size(std::int64_t bytes, const std::string& origin, std::int64_t max_bytes = max_json_bytes) {
  if (bytes > max_bytes) refuse(origin, "has {} bytes, and the limit for JSON is {}", bytes, max_bytes);
}

// Counts before anything is built, since a value of two bytes takes a hundred in memory. The counts are exact for as
// far as the text is valid, and the parser goes no further.
void check_structure(std::string_view source, const std::string& origin, std::int64_t max_values) {
  std::int64_t depth = 0, values = 1;
  bool just_opened = false;
  for (std::size_t i = 0; i < source.size(); ++i) {
    const char c = source[i];
    if (c == ' ' || c == '\n' || c == '\r' || c == '\t') continue;
    const bool opens = c == '[' || c == '{', closes = c == ']' || c == '}';
    const bool starts_first_item = std::exchange(just_opened, opens) && !closes;
    if ((starts_first_item || c == ',') && ++values > max_values)
      refuse(origin, "has more than {} JSON values", max_values);
    if (opens && ++depth > max_json_depth) refuse(origin, "JSON is nested more than {} deep", max_json_depth);
    if (closes) --depth;
    if (c != '"') continue;
    for (++i; i < source.size() && source[i] != '"'; ++i) {
      if (source[i] == '\\') ++i;
    }
  }
}

Json parse_text(std::string_view source, const std::string& origin, bool one_line, std::int64_t max_values) {
  if (const auto format = foreign_format(source)) refuse(origin, "is not JSON but {}", *format);
  check_structure(source, origin, max_values);
  Builder builder(origin, one_line);
  nlohmann::json::sax_parse(source.data(), source.data() + source.size(), &builder);
  return builder.take();
}

}  // namespace

Json Json::parse(std::string_view source, const std::string& origin, std::int64_t max_values) {
  check_size(std::ssize(source), origin);
  return parse_text(source, origin, false, max_values);
}

Json Json::parse_line(std::string_view line, const std::string& origin) {
  check_size(std::ssize(line), origin);
  return parse_text(line, origin, true, max_json_values);
}

Json Json::read(const std::filesystem::path& path, std::int64_t max_values, std::int64_t max_bytes) {
  const InputFile file(path);
  check_size(file.size(), path, max_bytes);
  if (file.size() == 0) refuse(path, "is empty");
  return parse_text(file.read_text(0, file.size()), path, false, max_values);
}

Json Json::number(double value) { return {Kind::number, fmt::format("{}", value)}; }

Json Json::strings(const std::vector<std::string>& values) {
  Json list = array();
  for (const std::string& value : values) list.items.push_back(string(value));
  return list;
}

const Json* Json::find(std::string_view name) const {
  const auto found = std::ranges::find(items, name, &Json::key);
  return kind == Kind::object && found != items.end() ? &*found : nullptr;
}

const Json& Json::operator[](std::string_view name) const {
  static const Json absent;
  const Json* found = find(name);
  return found != nullptr ? *found : absent;
}

Json& Json::member(std::string_view name) {
  const auto found = std::ranges::find(items, name, &Json::key);
  return found != items.end() ? *found : items.emplace_back(Json{.key = std::string(name)});
}

void Json::set(std::string_view name, Json value) {
  value.key = name;
  member(name) = std::move(value);
}

void Json::add(std::string name, Json value) {
  value.key = std::move(name);
  items.push_back(std::move(value));
}

std::optional<double> Json::as_number() const {
  return kind == Kind::number ? parse_number<double>(text) : std::nullopt;
}

std::optional<std::int64_t> Json::as_integer() const {
  const std::optional<double> number = as_number();
  if (!number) return std::nullopt;
  if (const auto exact = parse_number<std::int64_t>(text)) return exact;
  if (std::trunc(*number) != *number || std::abs(*number) > 0x1p53) return std::nullopt;
  return static_cast<std::int64_t>(*number);
}

std::string Json::dump(int indent) const {
  std::string out;
  print(*this, indent, 0, out);
  return out;
}

std::string Json::excerpt() const {
  constexpr std::size_t longest = 80;
  const std::string line = dump();
  return line.size() > longest ? line.substr(0, longest) + "..." : line;
}

}  // namespace tessera::detail
