// The methods and filters of strings. What they keep of a string keeps its origin.

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>

#include "text/jinja/builtins.hpp"
#include "text/unicode.hpp"

namespace tessera::detail::jinja {
namespace {

constexpr std::size_t nowhere = std::string_view::npos;

Text stripped(const Text& text, const Value& characters, bool left, bool right) {
  const Text* listed = characters.kind == Value::Kind::none ? nullptr : &characters.characters();
  const auto goes = [&](Character character, std::size_t at) {
    if (listed == nullptr) return is_python_space(character.code);
    return listed->view().find(text.view().substr(at, character.size)) != nowhere;
  };
  std::size_t start = 0, end = text.size();
  while (left && start < end) {
    const Character first = first_character(text.view().substr(start));
    if (!goes(first, start)) break;
    start += first.size;
  }
  while (right && start < end) {
    const Character last = last_character(text.view().substr(start, end - start));
    if (!goes(last, end - last.size)) break;
    end -= last.size;
  }
  return text.substr(start, end);
}

Value argument_or(const Arguments& arguments, std::size_t position, std::string_view keyword, const Value& otherwise) {
  return arguments.has(position, keyword) ? arguments.get(position, keyword) : otherwise;
}

Value split_at_spaces(const Text& text, std::int64_t most) {
  Entries parts;
  for (std::string_view rest = without_leading_space(text.view()); !rest.empty() && parts.size() <= max_items;
       rest = without_leading_space(rest)) {
    const std::size_t start = text.size() - rest.size();
    if (most == std::ssize(parts)) rest = {};
    while (!rest.empty() && !is_python_space(first_character(rest).code))
      rest.remove_prefix(first_character(rest).size);
    parts.push_back({"", Value::string(text.substr(start, text.size() - rest.size()))});
  }
  return Value::list(std::move(parts));
}

Value split_at(const Text& text, const Value& separator, std::int64_t most) {
  if (separator.kind == Value::Kind::none) return split_at_spaces(text, most);
  const std::string_view mark = separator.characters().view();
  if (mark.empty()) throw Fault("a separator is empty");
  Entries parts;
  for (std::size_t start = 0, end = 0; end != nowhere && parts.size() <= max_items; start = end + mark.size()) {
    end = most == std::ssize(parts) ? nowhere : find_text(text.view(), mark, start);
    parts.push_back({"", Value::string(text.substr(start, std::min(end, text.size())))});
  }
  return Value::list(std::move(parts));
}

/// Python's `str.replace`. What replaces a message's text, as an escape does, counts as that message's.
Text replaced(const Text& text, std::string_view old, const Text& replacement, std::int64_t most) {
  if (old.empty()) throw Fault("replacing an empty string is not implemented");
  const bool is_own = std::ranges::all_of(replacement.runs(), [](const Text::Run& run) { return run.origin.part < 0; });
  Text result;
  std::size_t done = 0;
  for (std::int64_t count = 0; count != most; ++count) {
    const std::size_t found = find_text(text.view(), old, done);
    if (found == nowhere) break;
    result.append(text, done, found);
    if (is_own) {
      result.append(replacement.view(), text.origin_at(found));
    } else {
      result.append(replacement);
    }
    done = found + old.size();
  }
  result.append(text, done, text.size());
  return result;
}

/// Letters whose other case depends on their neighbours or is several letters, or that have a title case of their own.
bool has_special_case(std::int32_t code, bool raised) {
  if (!raised) return code == 0x130 || code == 0x3A3;
  constexpr std::pair<std::int32_t, std::int32_t> ranges[] = {
      {0xDF, 0xDF},   {0x149, 0x149},   {0x1C4, 0x1CC},   {0x1F0, 0x1F3},   {0x390, 0x390},  {0x3B0, 0x3B0},
      {0x587, 0x587}, {0x10D0, 0x10FF}, {0x1E96, 0x1E9A}, {0x1F50, 0x1FFF}, {0xFB00, 0xFB17}};
  return std::ranges::any_of(ranges, [&](const auto& range) { return code >= range.first && code <= range.second; });
}

/// Changes the case of `text`. `raises`, given the previous character (a space at the start), picks upper case.
template <class Raises>
Text recased(const Text& text, const Raises& raises) {
  Text result;
  std::int32_t before = ' ';
  for (std::size_t at = 0; at < text.size();) {
    const Character next = first_character(text.view().substr(at));
    const bool raised = raises(before, at);
    if (has_special_case(next.code, raised))
      throw Fault(fmt::format("changing the case of '{}' is not implemented", text.view().substr(at, next.size)));
    std::string letter(next.code < 0 ? text.view().substr(at, 1) : "");
    if (next.code >= 0) append_character(letter, raised ? utf8proc_toupper(next.code) : utf8proc_tolower(next.code));
    result.append(letter, text.origin_at(at));
    before = next.code;
    at += next.size;
  }
  return result;
}

bool is_cased(std::int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT) || code == 0xAA || code == 0xBA;
}

bool has_affix(const Text& text, bool at_start, const Arguments& arguments) {
  std::string_view bytes = text.view();
  if (arguments.all.size() > 1) {
    const std::vector<std::uint32_t> offsets = character_offsets(bytes);
    const std::int64_t size = std::ssize(offsets) - 1;
    const auto bound = [&](std::size_t position, std::int64_t otherwise) {
      const Value given = argument_or(arguments, position, "?", Value::none());
      if (given.kind == Value::Kind::none) return otherwise;
      return given.index() < 0 ? std::max<std::int64_t>(given.whole + size, 0) : given.whole;
    };
    const std::int64_t start = bound(1, 0), end = std::min(bound(2, size), size);
    if (start > end) return false;
    bytes = bytes.substr(offsets[start], offsets[end] - offsets[start]);
  }
  const auto matches = [&](const Value& part) {
    return at_start ? bytes.starts_with(part.characters().view()) : bytes.ends_with(part.characters().view());
  };
  const Value wanted = arguments.get(0);
  return wanted.form == Value::Form::tuple ? std::ranges::any_of(*wanted.entries, matches, &Entry::value)
                                           : matches(wanted);
}

Text indented(const Text& text, const Arguments& arguments) {
  arguments.allow("indent", {"width", "first", "blank"});
  for (const char* other : {"\r", "\v", "\f", "\x1C", "\x1D", "\x1E", "\u0085", "\u2028", "\u2029"}) {
    if (text.view().find(other) != nowhere) throw Fault("indenting other line ends than \\n is not implemented");
  }
  const Value width = argument_or(arguments, 0, "width", Value::integer(4));
  const Value margin = width.kind == Value::Kind::string ? width : apply_operator("*", Value::string(" "), width);
  const bool blank = arguments.get(2, "blank").truth();
  Text result = arguments.get(1, "first").truth() ? *margin.text : Text();
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.view().find('\n', start), text.size() - 1) + 1;
    result.append(text, start, end);
    if (text.view()[end - 1] == '\n' && (blank || (end < text.size() && text.view()[end] != '\n')))
      result.append(*margin.text);
    start = end;
  }
  return result;
}

}  // namespace

Value call_string_method(std::string_view name, const Text& text, const Arguments& arguments) {
  const Value first = arguments.get(0);
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    arguments.allow(name, {"?"});
    const Value characters = argument_or(arguments, 0, "?", Value::none());
    return Value::string(stripped(text, characters, name != "rstrip", name != "lstrip"));
  }
  if (name == "startswith" || name == "endswith") {
    arguments.allow(name, {"?", "?", "?"}, 1);
    return Value::boolean(has_affix(text, name == "startswith", arguments));
  }
  if (name == "split") {
    arguments.allow(name, {"sep", "maxsplit"});
    return split_at(text, argument_or(arguments, 0, "sep", Value::none()),
                    argument_or(arguments, 1, "maxsplit", Value::integer(-1)).index());
  }
  if (name == "replace") {
    arguments.allow(name, {"?", "?", "?"}, 2);
    return Value::string(replaced(text, first.characters().view(), arguments.get(1).characters(),
                                  argument_or(arguments, 2, "?", Value::integer(-1)).index()));
  }
  if (name == "join") {
    arguments.allow(name, {"?"}, 1);
    Text result;
    const std::shared_ptr<const Entries> items = first.items();
    for (const Entry& item : *items) {
      if (&item != items->data()) result.append(text);
      result.append(item.value.characters());
    }
    return Value::string(std::move(result));
  }
  if (name == "find") {
    arguments.allow(name, {"?"}, 1);
    const std::size_t found = find_text(text.view(), first.characters().view());
    return Value::integer(found == nowhere ? -1 : std::ssize(character_offsets(text.view().substr(0, found))) - 1);
  }
  if (name != "lower" && name != "upper" && name != "capitalize" && name != "title")
    throw Fault(fmt::format("a string's '{}' is not implemented", name));
  arguments.allow(name, {});
  return Value::string(recased(text, [&](std::int32_t before, std::size_t at) {
    return name == "upper" || (name == "capitalize" && at == 0) || (name == "title" && !is_cased(before));
  }));
}

std::optional<Value> apply_string_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  // These keep a safe string safe.
  const auto like_value = [&](Text text) {
    return Value::string(std::move(text), value.form == Value::Form::markup ? value.form : Value::Form::plain);
  };
  if (name == "trim") {
    arguments.allow(name, {"chars"});
    return like_value(stripped(value.str(), argument_or(arguments, 0, "chars", Value::none()), true, true));
  }
  if (name == "lower" || name == "upper" || name == "capitalize")
    return like_value(*call_string_method(name, value.str(), arguments).text);
  if (name == "indent") return like_value(indented(value.characters(), arguments));
  if (name == "replace") {
    arguments.allow(name, {"old", "new", "count"}, 2);
    const Value count = argument_or(arguments, 2, "count", Value::none());
    return Value::string(replaced(value.str(), arguments.get(0, "old").str().view(), arguments.get(1, "new").str(),
                                  count.kind == Value::Kind::none ? -1 : count.index()));
  }
  if (name != "string" && name != "safe" && name != "title") return std::nullopt;
  arguments.allow(name, {});
  if (name != "title")
    return name == "safe" ? Value::string(value.str(), Value::Form::markup) : like_value(value.str());
  return Value::string(recased(value.str(), [](std::int32_t before, std::size_t) {
    return is_python_space(before) ||
           (before < 0x80 && std::string_view("-({[<").find(static_cast<char>(before)) != nowhere);
  }));
}

}  // namespace tessera::detail::jinja
