#include "train/checkpoint/manifest.hpp"

#define XXH_INLINE_ALL
#define XXH_NO_INLINE_HINTS 1  // g++ refuses its forced inlining under -Og.
#include <xxhash.h>

#include <algorithm>

#include "formats/checked_shape.hpp"
#include "formats/file.hpp"
#include "formats/json.hpp"
#include "runtime/parse_number.hpp"
#include "runtime/refuse.hpp"
#include "text/unicode.hpp"

namespace tessera::detail {
namespace {

using Kind = Json::Kind;

constexpr std::string_view format_name = "tessera-checkpoint";

Json checksum_json(std::uint64_t sum) { return Json::string(fmt::format("{:016x}", sum)); }

Json object_of(std::initializer_list<std::pair<const char*, Json>> members) {
  Json object = Json::object();
  for (const auto& [name, value] : members) object.add(name, value);
  return object;
}

template <class List, class Encode>
Json list_of(const List& items, Encode encode) {
  Json list = Json::array();
  for (const auto& item : items) list.items.push_back(encode(item));
  return list;
}

/// Numbers are stored as text, because JSON has no infinity, and many readers round large integers.
Json value_line(const std::string& name, const CheckpointValues::Value& value) {
  const auto line = [&name](const char* type, const std::string& text) {
    return object_of({{"value", Json::string(name)}, {type, Json::string(text)}});
  };
  if (const auto* integer = std::get_if<std::int64_t>(&value)) return line("integer", std::to_string(*integer));
  if (const auto* number = std::get_if<double>(&value)) return line("number", fmt::format("{}", *number));
  return line("text", std::get<std::string>(value));
}

Json tensor_line(const std::string& name, const StoredTensor& tensor) {
  const auto integers = [](const auto& list) { return list_of(list, Json::integer); };
  Json line = object_of({{"tensor", Json::string(name)},
                         {"dtype", Json::string(std::string(to_string(tensor.dtype)))},
                         {"shape", integers(tensor.grid.shape())},
                         {"cuts", list_of(tensor.grid.cuts, integers)},
                         {"shards", integers(tensor.shards)},
                         {"checksums", list_of(tensor.checksums, checksum_json)}});
  if (!tensor.tiling) return line;
  const auto& [first_row, first_column, block] = *tensor.tiling;
  const auto side = [](std::int64_t size) { return size == ScaleBlock::all ? 0 : size; };
  line.add("matrix_dims", integers(Dims{std::int64_t(first_row), std::int64_t(first_column)}));
  line.add("block", integers(Dims{side(block.rows), side(block.columns)}));
  return line;
}

/// Removes and returns the next line that is not empty, if there is one. A checkout or a copy in text mode may have
/// changed the lines' ends.
std::string_view take_line(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of("\r\n"), text.size()));
  const auto end = std::ranges::find_if(text, [](char c) { return c == '\r' || c == '\n'; });
  const std::string_view line = text.substr(0, end - text.begin());
  text.remove_prefix(line.size());
  return line;
}

/// One line of a manifest. Any error in it means a damaged checkpoint.
class Line {
 public:
  Line(std::string_view text, std::string origin) : origin_(std::move(origin)) {
    try {
      json_ = Json::parse(text, origin_);
    } catch (const InputError& error) {
      throw DamagedCheckpoint(error.what());
    }
  }

  void require(bool holds, std::string_view fault) const {
    if (!holds) throw DamagedCheckpoint(fmt::format("{}: {}", origin_, fault));
  }

  bool has(std::string_view key) const { return json_.find(key) != nullptr; }
  const Json& at(std::string_view key) const {
    require(has(key), fmt::format("'{}' is missing", key));
    return *json_.find(key);
  }

  const std::string& text(const Json& value) const {
    if (value.kind != Kind::string) reject(value, "a string");
    return value.text;
  }
  const std::vector<Json>& list(const Json& value) const {
    if (value.kind != Kind::array) reject(value, "a list");
    return value.items;
  }
  std::int64_t count(const Json& value) const {
    const std::int64_t number = value.as_integer().value_or(-1);
    if (number < 0) reject(value, "a whole number");
    return number;
  }
  std::vector<std::int64_t> counts(const Json& value) const {
    std::vector<std::int64_t> numbers;
    for (const Json& item : list(value)) numbers.push_back(count(item));
    return numbers;
  }
  template <class T, class... Base>
  T spelled(const Json& value, std::string_view expected, Base... base) const {
    if (const std::optional<T> parsed = parse_number<T>(text(value), base...)) return *parsed;
    reject(value, expected);
  }
  std::uint64_t checksum(const Json& value) const { return spelled<std::uint64_t>(value, "a checksum", 16); }

 private:
  [[noreturn]] void reject(const Json& value, std::string_view expected) const {
    throw DamagedCheckpoint(fmt::format("{}: {} is not {}", origin_, value.excerpt(), expected));
  }

  std::string origin_;
  Json json_;
};

CheckpointValues::Value read_value(const Line& line) {
  if (line.has("integer")) return line.spelled<std::int64_t>(line.at("integer"), "an integer");
  if (line.has("number")) return line.spelled<double>(line.at("number"), "a number");
  return line.text(line.at("text"));
}

PieceGrid read_grid(const Line& line) {
  PieceGrid grid;
  for (const Json& item : line.list(line.at("cuts"))) {
    const std::vector<std::int64_t>& cuts = grid.cuts.emplace_back(line.counts(item));
    line.require(!cuts.empty() && cuts[0] == 0 && std::ranges::adjacent_find(cuts, std::greater_equal()) == cuts.end(),
                 "the cuts do not rise from 0");
  }
  line.require(grid.cuts.size() <= max_dimensions && checked_element_count(grid.shape()), "the tensor is too large");
  line.require(std::ranges::equal(grid.shape(), line.counts(line.at("shape"))), "the cuts do not end at the shape");
  return grid;
}

StoredTiling read_tiling(const Line& line, const Dims& shape) {
  const std::vector<std::int64_t> dims = line.counts(line.at("matrix_dims")), block = line.counts(line.at("block"));
  line.require(dims.size() == 2 && dims[0] <= dims[1] && dims[1] <= std::ssize(shape) && block.size() == 2 &&
                   checked_element_count({block[0], block[1]}),
               "the blocks do not fit the shape");
  const auto side = [](std::int64_t size) { return size == 0 ? ScaleBlock::all : size; };
  return {std::size_t(dims[0]), std::size_t(dims[1]), {side(block[0]), side(block[1])}};
}

StoredTensor read_tensor(const Line& line) {
  const std::string& dtype = line.text(line.at("dtype"));
  constexpr DType types[] = {DType::float32, DType::bfloat16, DType::e4m3};
  const DType* type = std::ranges::find(types, dtype, [](DType known) { return to_string(known); });
  line.require(type != std::end(types), "the dtype is not float32, bfloat16 or e4m3");
  StoredTensor tensor{*type, read_grid(line), line.counts(line.at("shards"))};
  if (*type == DType::e4m3) tensor.tiling = read_tiling(line, tensor.grid.shape());
  for (const Json& item : line.list(line.at("checksums"))) tensor.checksums.push_back(line.checksum(item));
  line.require(
      std::ssize(tensor.shards) == tensor.grid.piece_count() && tensor.checksums.size() == tensor.shards.size(),
      "there is not one shard and one checksum for each piece");
  return tensor;
}

void read_entry(const Line& line, Manifest& manifest) {
  if (line.has("value")) {
    manifest.values.set(line.text(line.at("value")), read_value(line));
  } else if (line.has("file")) {
    const std::string& name = line.text(line.at("file"));
    line.require(name.find('/') == std::string::npos, "the file is not in the checkpoint's folder");
    manifest.file_checksums[name] = line.checksum(line.at("checksum"));
  } else {
    const bool is_new = manifest.tensors.emplace(line.text(line.at("tensor")), read_tensor(line)).second;
    line.require(is_new, "the tensor is listed twice");
  }
}

std::uint64_t checksum_of_text(std::string_view text) { return checksum(std::as_bytes(std::span(text))); }

}  // namespace

std::optional<std::int64_t> step_named(std::string_view name) {
  if (!name.starts_with(step_prefix)) return std::nullopt;
  name.remove_prefix(step_prefix.size());
  const std::int64_t step = parse_number<std::int64_t>(name).value_or(-1);
  return step >= 0 && std::to_string(step) == name ? std::optional(step) : std::nullopt;
}

std::string shard_name(std::int64_t shard) { return fmt::format("shard-{:05}.safetensors", shard); }
std::string tensor_name(std::string_view group, std::string_view path) { return fmt::format("{}/{}", group, path); }
std::string scales_name(std::string_view tensor) { return fmt::format("/scales/{}", tensor); }
std::string piece_name(std::string_view tensor, std::int64_t piece) { return fmt::format("{}/{}", tensor, piece); }

std::uint64_t checksum(std::span<const std::byte> bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

std::uint64_t checksum_of_file(const std::filesystem::path& file) {
  return checksum_of_text(InputFile(file).map().bytes);
}

Manifest Manifest::parse(std::string_view text, const std::string& origin) {
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  std::string_view last = take_line(text);
  if (last.empty()) throw DamagedCheckpoint(origin + ": is empty");
  const auto line = [&](std::string_view content, std::size_t number) {
    return Line(content, fmt::format("{}, line {}", origin, number));
  };

  // The version comes before the checksum, which a later format may compute in another way.
  const Line head = line(last, 1);
  head.require(head.text(head.at("format")) == format_name, "it is not the manifest of a tessera checkpoint");
  const std::int64_t version = head.count(head.at("version"));
  if (version > checkpoint_format) {
    refuse(origin, "has format version {}, and this release reads up to {}. Use a newer release of tessera.", version,
           checkpoint_format);
  }
  head.require(version > 0, "there is no format version 0");

  // A manifest has no limit on its size, so nothing of it is kept until it is known to be whole.
  XXH3_state_t covered{};
  XXH3_64bits_reset(&covered);
  std::size_t lines = 1;
  for (std::string_view rest = text, next = take_line(rest); !next.empty(); next = take_line(rest), ++lines) {
    XXH3_64bits_update(&covered, last.data(), last.size());
    XXH3_64bits_update(&covered, "\n", 1);
    last = next;
  }
  const Line tail = line(last, lines);
  tail.require(tail.has("manifest_checksum"), "the manifest is cut short");
  if (tail.checksum(tail.at("manifest_checksum")) != XXH3_64bits_digest(&covered)) {
    throw DamagedCheckpoint(origin + ": does not match its checksum");
  }

  Manifest manifest{.step = head.count(head.at("step"))};
  for (std::size_t number = 2; number < lines; ++number) read_entry(line(take_line(text), number), manifest);
  return manifest;
}

std::string Manifest::text() const {
  std::string out;
  const auto add = [&out](const Json& line) { out.append(line.dump()) += '\n'; };
  const bool has_codes =
      std::ranges::any_of(tensors, [](const auto& entry) { return entry.second.tiling.has_value(); });
  add(object_of({{"format", Json::string(std::string(format_name))},
                 {"version", Json::integer(has_codes ? 2 : 1)},
                 {"step", Json::integer(step)}}));
  for (const auto& [name, value] : values.all()) add(value_line(name, value));
  for (const auto& [name, sum] : file_checksums) {
    add(object_of({{"file", Json::string(name)}, {"checksum", checksum_json(sum)}}));
  }
  for (const auto& [name, tensor] : tensors) add(tensor_line(name, tensor));
  add(object_of({{"manifest_checksum", checksum_json(checksum_of_text(out))}}));
  return out;
}

}  // namespace tessera::detail
