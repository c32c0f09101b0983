#include "formats/config_json.hpp"

#include <algorithm>
#include <deque>

#include "formats/file.hpp"

namespace tessera::detail {
namespace {

/// The parser sees each of these as a null.
constexpr std::string_view null_like_words[] = {"null", "NaN", "Infinity", "-Infinity"};

/// Gives the nulls, in the order of the text, the words that they stand for.
void restore_words(Json& value, std::deque<std::string_view>& words) {
  for (Json& item : value.items) restore_words(item, words);
  if (value.kind != Json::Kind::null || words.empty()) return;
  if (words.front() != "null")
    value = {.kind = Json::Kind::number, .text = std::string(words.front()), .key = value.key};
  words.pop_front();
}

}  // namespace

Json parse_config_json(std::string_view source, const std::string& origin) {
  if (std::ssize(source) > max_json_bytes) return Json::parse(source, origin);  // It refuses the size.
  if (source.find("NaN") == std::string_view::npos && source.find("Infinity") == std::string_view::npos)
    return Json::parse(source, origin, max_setting_values);  // Most configs need no copy.
  std::string strict;
  strict.reserve(source.size());
  std::deque<std::string_view> words;
  bool in_string = false;
  for (std::string_view rest = source; !rest.empty();) {
    const auto* word = std::ranges::find_if(null_like_words, [&](auto each) { return rest.starts_with(each); });
    if (!in_string && word != std::end(null_like_words) && std::ssize(words) <= max_setting_values) {
      words.push_back(*word);
      strict += "null";
      rest.remove_prefix(word->size());
      continue;
    }
    const std::string_view step = rest.substr(0, in_string && rest[0] == '\\' ? 2 : 1);
    if (step == "\"") in_string = !in_string;
    strict += step;
    rest.remove_prefix(step.size());
  }
  Json root = Json::parse(strict, origin, max_setting_values);
  restore_words(root, words);
  return root;
}

Json read_config_json(const std::filesystem::path& path) {
  const InputFile file(path);
  if (file.size() == 0 || file.size() > max_json_bytes) return Json::read(path);  // It refuses the size.
  return parse_config_json(file.read_text(0, file.size()), path);
}

}  // namespace tessera::detail
