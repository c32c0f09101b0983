#include "formats/safetensors_header.hpp"

#include <algorithm>
#include <cstring>
#include <set>
#include <tuple>

#include "formats/checked_shape.hpp"
#include "formats/json.hpp"
#include "formats/signature.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

constexpr std::int64_t length_bytes = 8;
constexpr const char* metadata_key = "__metadata__";

struct StoredType {
  std::string_view name;
  std::int64_t bits;
  std::optional<DType> dtype;
};

// clang-format off
constexpr StoredType stored_types[] = {
    {"F32", 32, DType::float32}, {"BF16", 16, DType::bfloat16}, {"F16", 16, DType::float16},
    {"F8_E4M3", 8, DType::e4m3}, {"F8_E5M2", 8, DType::e5m2},   {"I32", 32, DType::int32},
    {"BOOL", 8}, {"U8", 8}, {"I8", 8}, {"U16", 16}, {"I16", 16}, {"U32", 32}, {"U64", 64}, {"I64", 64},
    {"F64", 64}, {"C64", 64}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8},
    {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"F4", 4}};
// clang-format on

std::int64_t possible_element_count(const std::string& name, const Dims& shape, const std::string& origin) {
  const auto count = checked_element_count(shape);
  if (!count) refuse(origin, "tensor '{}' has the impossible shape {}", name, to_string(shape));
  return *count;
}

const Json& field(const Json& tensor, std::string_view key, const std::string& origin) {
  const Json* value = tensor.find(key);
  if (value == nullptr) refuse(origin, "tensor '{}' has no '{}'", tensor.key, key);
  return *value;
}

Dims size_list(const Json& tensor, std::string_view key, const std::string& origin) {
  const Json& list = field(tensor, key, origin);
  const auto is_size = [](const Json& item) { return item.as_integer().value_or(-1) >= 0; };
  if (list.kind != Json::Kind::array || list.items.size() > Dims::capacity ||
      !std::ranges::all_of(list.items, is_size)) {
    refuse(origin, "tensor '{}' has the {} {}, which is not a list of up to {} sizes", tensor.key, key, list.excerpt(),
           Dims::capacity);
  }
  Dims sizes;
  for (const Json& item : list.items) sizes.push_back(item.as_integer().value_or(0));
  return sizes;
}

// The result's offset counts from the end of the header.
TensorInfo parse_tensor(const Json& tensor, const std::string& origin) {
  const Json& type_name = field(tensor, "dtype", origin);
  const StoredType* type = std::ranges::find(stored_types, type_name.text, &StoredType::name);
  if (type == std::end(stored_types)) {
    refuse(origin, "tensor '{}' has the unknown type {}", tensor.key, type_name.excerpt());
  }
  const Dims shape = size_list(tensor, "shape", origin);
  const Dims range = size_list(tensor, "data_offsets", origin);
  if (range.size() != 2 || range[0] > range[1]) {
    refuse(origin, "tensor '{}' has the data_offsets {}, which are not a start and an end", tensor.key,
           to_string(range));
  }
  const std::int64_t bits = possible_element_count(tensor.key, shape, origin) * type->bits;
  const std::int64_t bytes = range[1] - range[0];
  if (bits % 8 != 0 || bits / 8 != bytes) {
    refuse(origin, "tensor '{}' is {} {}, which takes {} bytes, but its offsets span {}", tensor.key, type->name,
           to_string(shape), static_cast<double>(bits) / 8, bytes);
  }
  return {tensor.key, type_name.text, type->dtype, shape, range[0], bytes};
}

std::map<std::string, std::string> parse_metadata(const Json& table, const std::string& origin) {
  if (table.kind != Json::Kind::object && table.kind != Json::Kind::null) {
    refuse(origin, "{} is {}, not an object", metadata_key, table.excerpt());
  }
  std::map<std::string, std::string> metadata;
  for (const Json& item : table.items) {
    if (item.kind != Json::Kind::string) refuse(origin, "metadata '{}' is {}, not a string", item.key, item.excerpt());
    metadata.emplace(item.key, item.text);
  }
  return metadata;
}

std::int64_t read_header_length(const InputFile& file) {
  const std::string start = file.read_text(0, 32);
  if (file.size() < length_bytes) refuse(file.path(), "is truncated: it has only {} bytes", file.size());
  std::uint64_t length = 0;
  std::memcpy(&length, start.data(), length_bytes);
  // A real length can look like a short signature, so signatures only explain a length that is wrong.
  if (length > max_json_bytes) {
    if (const auto format = foreign_format(start)) refuse(file.path(), "is not a safetensors file but {}", *format);
    refuse(file.path(), "is not a safetensors file, or is damaged: it claims a header of {} bytes, and the limit is {}",
           length, max_json_bytes);
  }
  if (static_cast<std::int64_t>(length) > file.size() - length_bytes) {
    refuse(file.path(), "is truncated inside its header of {} bytes: the file has {}", length, file.size());
  }
  return static_cast<std::int64_t>(length);
}

void check_tiling(const std::vector<TensorInfo>& tensors, std::int64_t data_bytes, const std::string& origin) {
  const TensorInfo* previous = nullptr;
  std::int64_t end = 0;
  for (const TensorInfo& tensor : tensors) {
    if (previous != nullptr && tensor.offset < end) {
      refuse(origin, "tensors '{}' and '{}' overlap", previous->name, tensor.name);
    }
    if (tensor.offset > end) {
      refuse(origin, "the {} bytes before tensor '{}' belong to no tensor", tensor.offset - end, tensor.name);
    }
    end += tensor.bytes;
    if (end > data_bytes) {
      refuse(origin, "is truncated: tensor '{}' has {} of its {} bytes; download or copy the file again", tensor.name,
             data_bytes - tensor.offset, tensor.bytes);
    }
    previous = &tensor;
  }
  if (end < data_bytes) refuse(origin, "the last {} bytes belong to no tensor", data_bytes - end);
}

const StoredType& type_of(const SafetensorsWriter::Entry& entry, const std::string& origin) {
  const StoredType* type = entry.stored_type.empty()
                               ? std::ranges::find(stored_types, std::optional(entry.dtype), &StoredType::dtype)
                               : std::ranges::find(stored_types, entry.stored_type, &StoredType::name);
  if (type == std::end(stored_types)) refuse(origin, "tensor '{}' has a type that the format lacks", entry.name);
  return *type;
}

Json integer_list(const Dims& values) {
  Json list = Json::array();
  for (const std::int64_t value : values) list.items.push_back(Json::integer(value));
  return list;
}

}  // namespace

std::int64_t entry_bytes(const SafetensorsWriter::Entry& entry, const std::string& origin) {
  return possible_element_count(entry.name, entry.shape, origin) * type_of(entry, origin).bits / 8;
}

SafetensorsHeader SafetensorsHeader::read(const InputFile& file) {
  const std::string origin = file.path();
  const std::int64_t length = read_header_length(file);
  const Json table = Json::parse(file.read_text(length_bytes, length), origin + ": header");
  if (table.kind != Json::Kind::object) refuse(origin, "the header is {}, not an object", table.excerpt());

  SafetensorsHeader header;
  for (const Json& item : table.items) {
    if (item.key == metadata_key) {
      header.metadata = parse_metadata(item, origin);
    } else {
      header.tensors.push_back(parse_tensor(item, origin));
    }
  }
  std::ranges::sort(header.tensors, {}, [](const TensorInfo& t) { return std::tie(t.offset, t.bytes, t.name); });
  check_tiling(header.tensors, file.size() - length_bytes - length, origin);
  for (TensorInfo& tensor : header.tensors) tensor.offset += length_bytes + length;
  return header;
}

std::string encode_header(const std::vector<SafetensorsWriter::Entry>& entries,
                          const std::map<std::string, std::string>& metadata, const std::string& origin) {
  Json table = Json::object();
  if (!metadata.empty()) {
    table.add(metadata_key, Json::object());
    for (const auto& [key, value] : metadata) table.items.back().add(key, Json::string(value));
  }
  std::set<std::string_view> names{metadata_key};
  std::int64_t offset = 0;
  for (const SafetensorsWriter::Entry& entry : entries) {
    if (!names.insert(entry.name).second) refuse(origin, "the tensor name '{}' is already taken", entry.name);
    const std::int64_t end = offset + entry_bytes(entry, origin);
    Json tensor = Json::object();
    tensor.add("dtype", Json::string(std::string(type_of(entry, origin).name)));
    tensor.add("shape", integer_list(entry.shape));
    tensor.add("data_offsets", integer_list({offset, end}));
    table.add(entry.name, std::move(tensor));
    offset = end;
  }
  std::string text = table.dump();
  text.append((8 - text.size() % 8) % 8, ' ');  // Aligns the data for readers that map it.
  Json::parse(text, origin + ": header");       // Never write a file that the reader's limits would refuse.
  const std::uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), length_bytes) + text;
}

}  // namespace tessera::detail
