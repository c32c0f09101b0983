#include "comm/mpi/notice.hpp"

#include <array>
#include <memory>
#include <type_traits>
#include <utility>

#include "tessera/runtime/error.hpp"

namespace tessera::detail::mpi {
namespace {

template <class T>
concept Plain = std::is_trivially_copyable_v<T>;

struct Writer {
  std::string bytes;

  template <class T>
  void operator()(const T& value) {
    if constexpr (Plain<T>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else {
      (*this)(value.size());
      for (const auto& item : value) (*this)(item);
    }
  }

  void operator()(const Array& array) {
    (*this)(static_cast<bool>(array));
    (*this)(array.dtype());
    (*this)(array.shape());
  }

  void operator()(const std::optional<RowMap>& map) {
    (*this)(map.has_value());
    if (map) (*this)(map->runs);
  }
};

struct Reader {
  std::string_view bytes;

  template <Plain T>
  T next() {
    if (bytes.size() < sizeof(T)) throw CommunicationError("a message is cut short; do all processes run one build?");
    T value;
    bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&value), sizeof value));
    return value;
  }

  template <class T>
  void operator()(T& value) {
    if constexpr (Plain<T>) {
      value = next<T>();
    } else {
      for (auto left = next<std::size_t>(); left > 0; --left) value.push_back(next<typename T::value_type>());
    }
  }

  void operator()(Array& array) {
    const bool present = next<bool>();
    const auto dtype = next<DType>();
    const auto shape = next<Dims>();
    if (present) array = Array({nullptr, [](std::byte* /*none*/) {}}, dtype, shape);
  }

  void operator()(std::optional<RowMap>& map) {
    if (next<bool>()) (*this)(map.emplace().runs);
  }
};

/// Passes the fields of a notice to a writer or a reader, so that the two cannot differ.
template <class Codec, class Kind>
void transcribe(Codec& codec, Kind& notice) {
  const auto fields = [&](auto&... field) { (codec(field), ...); };
  if constexpr (std::is_same_v<const Kind, const Arrival>) {
    auto& side = notice.side;
    fields(notice.number, notice.tag, side.kind, side.reduction, side.axes, side.group, side.member, side.input,
           side.output, side.input_counts, side.output_counts, side.rows);
  } else if constexpr (std::is_same_v<const Kind, const Alarm>) {
    fields(notice.cause, notice.reason);
  }
}

}  // namespace

std::string encode(const Notice& notice) {
  Writer writer;
  writer(notice.index());
  std::visit([&](const auto& kind) { transcribe(writer, kind); }, notice);
  return std::move(writer.bytes);
}

Notice decode(std::string_view bytes) {
  Reader reader{bytes};
  Notice notice = std::array<Notice, 4>{Arrival{}, Alarm{}, Farewell{}, Pulse{}}.at(reader.next<std::size_t>());
  std::visit([&](auto& kind) { transcribe(reader, kind); }, notice);
  return notice;
}

}  // namespace tessera::detail::mpi
