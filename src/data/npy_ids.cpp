#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <vector>

#include "data/id_file.hpp"
#include "data/id_source.hpp"
#include "formats/checked_shape.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::size_t max_npy_header_bytes = 1 << 16;

template <class T>
T load(const char* at, bool big_endian) {
  std::array<char, sizeof(T)> bytes;
  std::copy_n(at, sizeof(T), bytes.begin());
  if (big_endian != (std::endian::native == std::endian::big)) std::ranges::reverse(bytes);
  return std::bit_cast<T>(bytes);
}

template <class T>
void widen(const char* first, std::int64_t stride, bool big_endian, std::span<std::int64_t> out) {
  for (std::int64_t i = 0; i < std::ssize(out); ++i) {
    out[i] = static_cast<std::int64_t>(load<T>(first + i * stride, big_endian));  // NOLINT(bugprone-signed-char-misuse)
  }
}

struct IntegerType {
  std::string_view code;
  std::int64_t bytes;
  void (*widen)(const char*, std::int64_t, bool, std::span<std::int64_t>);
};

constexpr IntegerType integer_types[] = {{"i1", 1, widen<std::int8_t>},  {"u1", 1, widen<std::uint8_t>},
                                         {"i2", 2, widen<std::int16_t>}, {"u2", 2, widen<std::uint16_t>},
                                         {"i4", 4, widen<std::int32_t>}, {"u4", 4, widen<std::uint32_t>},
                                         {"i8", 8, widen<std::int64_t>}, {"u8", 8, widen<std::uint64_t>}};

// The header is a Python dictionary with three fixed keys.
class NpyHeader {
 public:
  NpyHeader(std::string_view file, const std::string& origin) : origin_(origin) {
    const auto need = [&](std::size_t bytes) {
      if (file.size() < bytes) refuse(origin, "is truncated inside its .npy header");
    };
    need(12);
    const int version = static_cast<unsigned char>(file[magic.size()]);
    if (version < 1 || version > 3) refuse(origin, "has .npy format {}, but only 1 to 3 are read", version);
    const std::size_t start = version == 1 ? 10 : 12;
    const std::size_t length =
        version == 1 ? load<std::uint16_t>(&file[8], false) : load<std::uint32_t>(&file[8], false);
    if (length > max_npy_header_bytes)
      refuse(origin, "claims a .npy header of {} bytes, and the limit is {}", length, max_npy_header_bytes);
    need(start + length);
    text_ = file.substr(start, length);
    size_ = start + length;
  }

  std::size_t size() const { return size_; }

  std::string_view type() const {
    const std::string_view value = after("descr");
    if (value.starts_with('[')) return "a record";
    if (!value.starts_with('\'') && !value.starts_with('"')) damaged("descr");
    return value.substr(1, std::min<std::size_t>(value.find(value.front(), 1) - 1, 16));
  }

  bool fortran_order() const {
    const std::string_view value = after("fortran_order");
    if (!value.starts_with("True") && !value.starts_with("False")) damaged("fortran_order");
    return value.starts_with("True");
  }

  Dims shape() const {
    std::string_view rest = after("shape");
    if (!rest.starts_with('(')) damaged("shape");
    Dims shape;
    for (rest = skip(rest.substr(1), " "); !rest.starts_with(')'); rest = skip(rest, "L, ")) {
      std::int64_t extent = 0;
      const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), extent);
      if (error != std::errc() || shape.size() == Dims::capacity) damaged("shape");
      shape.push_back(extent);
      rest.remove_prefix(end - rest.data());
    }
    return shape;
  }

 private:
  static std::string_view skip(std::string_view text, std::string_view characters) {
    return text.substr(std::min(text.find_first_not_of(characters), text.size()));
  }

  [[noreturn]] void damaged(std::string_view key) const { refuse(origin_, "the .npy header has no valid '{}'", key); }

  std::string_view after(std::string_view key) const {
    const std::size_t colon = text_.find(':', text_.find(key));
    if (colon == std::string_view::npos) damaged(key);
    return skip(text_.substr(colon + 1), " ");
  }

  const std::string& origin_;
  std::string_view text_;
  std::size_t size_ = 0;
};

class NpyIds final : public IdSource {
 public:
  NpyIds(const InputFile& file, const std::string& origin) : file_(file) {
    const std::string start = file.read_text(0, 12 + max_npy_header_bytes);
    const NpyHeader header(start, origin);
    start_ = static_cast<std::int64_t>(header.size());
    const std::string_view type = header.type();
    const std::string_view code = type.substr(type.find_first_of("<>|=") == 0 ? 1 : 0);
    type_ = std::ranges::find(integer_types, code, &IntegerType::code);
    if (type_ == std::end(integer_types)) {
      refuse(origin, "its element type is {}, but ids must be integers; save array.astype('int32')", type);
    }
    big_endian_ = type.starts_with('>');
    shape_ = header.shape();
    column_major_ = header.fortran_order() && shape_.size() == 2;
    if (shape_.empty() || shape_.size() > 2 || !checked_element_count(shape_)) {
      refuse(origin, "has the shape {}, but ids must be flat or [rows, length + 1]", to_string(shape_));
    }
    if (shape_.size() == 2 && shape_[1] > max_row_positions + 1) {
      refuse(origin, "has rows of {} ids, and the limit is {}; save the array flat", shape_[1], max_row_positions + 1);
    }
    const std::int64_t bytes = element_count(shape_) * type_->bytes;
    if (const std::int64_t stored = file_.size() - start_; stored != bytes) {
      refuse(origin, "{}: {} ids of type {} take {} bytes, and it has {}",
             stored < bytes ? "is truncated" : "holds more than one array", to_string(shape_), type, bytes, stored);
    }
  }

  std::int64_t size() const override { return element_count(shape_); }

  std::optional<std::int64_t> row_size() const override {
    return shape_.size() == 2 ? std::optional(shape_[1]) : std::nullopt;
  }

  void read(std::int64_t first, std::span<std::int64_t> out) const override {
    const std::int64_t columns = column_major_ ? shape_[1] : size();
    std::vector<char> bytes;
    while (!out.empty()) {
      const std::int64_t row = first / columns;
      const std::int64_t column = first % columns;
      const std::int64_t start = column_major_ ? column * shape_[0] + row : first;
      const std::int64_t stride = (column_major_ ? shape_[0] : 1) * type_->bytes;
      // Ids that lie far apart are read one by one.
      const std::int64_t per_read = stride > 4096 ? 1 : (1 << 20) / stride;
      const std::int64_t count = std::min<std::int64_t>({std::ssize(out), columns - column, per_read});
      bytes.resize((count - 1) * stride + type_->bytes);
      file_.read(start_ + start * type_->bytes, std::as_writable_bytes(std::span(bytes)));
      type_->widen(bytes.data(), stride, big_endian_, out.first(count));
      out = out.subspan(count);
      first += count;
    }
  }

  std::uint64_t stamp() const override { return file_.stamp(); }

  std::string describe(std::int64_t id, std::int64_t position) const override {
    const std::string value = type_->code == "u8" ? std::to_string(static_cast<std::uint64_t>(id)) : std::to_string(id);
    if (shape_.size() == 1) return fmt::format("id {} at position {}", value, position);
    return fmt::format("id {} at row {}, position {}", value, position / shape_[1], position % shape_[1]);
  }

 private:
  IdFile file_;
  std::int64_t start_ = 0;
  const IntegerType* type_ = nullptr;
  Dims shape_;
  bool big_endian_ = false;
  bool column_major_ = false;
};

}  // namespace

bool is_npy(std::string_view start) { return start.starts_with(magic); }

std::unique_ptr<IdSource> open_npy_ids(const InputFile& file) { return std::make_unique<NpyIds>(file, file.path()); }

std::string npy_header(std::int64_t count) {
  constexpr char size = 118;  // With the ten bytes before it, a multiple of 64.
  const std::string fields = fmt::format("{{'descr': '<i4', 'fortran_order': False, 'shape': ({},), }}", count);
  return std::string(magic) + std::string{1, 0, size, 0} + fmt::format("{:<{}}\n", fields, size - 1);
}

}  // namespace tessera::detail
