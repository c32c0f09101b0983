#include "tessera/formats/safetensors.hpp"

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "formats/checked_shape.hpp"
#include "formats/file.hpp"
#include "formats/safetensors_header.hpp"
#include "runtime/refuse.hpp"

namespace tessera {
namespace {

using detail::refuse;

// Copies equal runs of a file, given in rising order, to consecutive memory. Runs that lie close share one read.
class RunReader {
 public:
  RunReader(const detail::InputFile& file, std::int64_t run_bytes, std::span<std::byte> out)
      : file_(file), run_bytes_(run_bytes), out_(out) {}

  void add(std::int64_t offset) {
    if (!pending_.empty() &&
        (offset - pending_.back() - run_bytes_ > max_gap || offset + run_bytes_ - pending_.front() > max_window)) {
      flush();
    }
    pending_.push_back(offset);
  }

  void flush() {
    if (pending_.size() == 1) {
      file_.read(pending_.front(), next_run());
    } else {
      window_.resize(pending_.back() + run_bytes_ - pending_.front());
      file_.read(pending_.front(), window_);
      for (const std::int64_t offset : pending_) {
        std::memcpy(next_run().data(), &window_[offset - pending_.front()], run_bytes_);
      }
    }
    pending_.clear();
  }

 private:
  static constexpr std::int64_t max_gap = 16 << 10;      // Reading across this costs about one more system call.
  static constexpr std::int64_t max_window = 256 << 10;  // Stays in the cache until it is copied out.

  std::span<std::byte> next_run() {
    const std::span<std::byte> run = out_.first(run_bytes_);
    out_ = out_.subspan(run_bytes_);
    return run;
  }

  const detail::InputFile& file_;
  std::int64_t run_bytes_;
  std::span<std::byte> out_;
  std::vector<std::int64_t> pending_;
  std::vector<std::byte> window_;
};

bool lies_within(const Box& box, const Dims& shape) {
  if (box.origin.size() != shape.size() || box.extents.size() != shape.size()) return false;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    if (box.origin[dim] < 0 || box.extents[dim] < 0 || box.extents[dim] > shape[dim] - box.origin[dim]) return false;
  }
  return true;
}

// Reads a box that is not empty, of the array at `start`.
void read_box(const detail::InputFile& file, std::int64_t start, std::int64_t element_bytes, const Dims& shape,
              const Box& box, std::span<std::byte> out) {
  Dims strides = shape;
  std::int64_t stride = element_bytes;
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    strides[dim] = stride;
    start += box.origin[dim] * stride;
    stride *= shape[dim];
  }
  // A run covers the trailing dimensions that the box takes whole, and the box's part of the one before them.
  std::size_t outer = shape.size();
  std::int64_t run_bytes = element_bytes;
  while (outer > 0 && run_bytes == strides[outer - 1]) run_bytes *= box.extents[--outer];

  RunReader reader(file, run_bytes, out);
  for (std::int64_t run = 0; run < std::ssize(out) / run_bytes; ++run) {
    std::int64_t offset = start;
    std::int64_t rest = run;
    for (std::size_t dim = outer; dim-- > 0; rest /= box.extents[dim]) offset += rest % box.extents[dim] * strides[dim];
    reader.add(offset);
  }
  reader.flush();
}

void check_room(const std::filesystem::path& path, std::string_view name, std::int64_t bytes,
                std::span<std::byte> out) {
  if (std::ssize(out) != bytes) {
    refuse(path, "cannot read {} bytes of tensor '{}' into a buffer of {}", bytes, name, out.size());
  }
}

}  // namespace

struct SafetensorsFile::State {
  explicit State(const std::filesystem::path& path) : file(path), header(detail::SafetensorsHeader::read(file)) {
    for (const TensorInfo& tensor : header.tensors) by_name.emplace(tensor.name, &tensor);
  }

  detail::InputFile file;
  detail::SafetensorsHeader header;
  std::unordered_map<std::string_view, const TensorInfo*> by_name;
};

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path) : state_(std::make_shared<State>(path)) {}

const std::filesystem::path& SafetensorsFile::path() const { return state_->file.path(); }
const std::vector<TensorInfo>& SafetensorsFile::tensors() const { return state_->header.tensors; }
const std::map<std::string, std::string>& SafetensorsFile::metadata() const { return state_->header.metadata; }

const TensorInfo* SafetensorsFile::find(std::string_view name) const {
  const auto found = state_->by_name.find(name);
  return found == state_->by_name.end() ? nullptr : found->second;
}

const TensorInfo& SafetensorsFile::at(std::string_view name) const {
  const TensorInfo* tensor = find(name);
  if (tensor == nullptr) refuse(path(), "tensor '{}' is missing", name);
  return *tensor;
}

void SafetensorsFile::read(std::string_view name, std::span<std::byte> out) const {
  const TensorInfo& tensor = at(name);
  check_room(path(), name, tensor.bytes, out);
  state_->file.read(tensor.offset, out);
}

void SafetensorsFile::read(std::string_view name, const Dims& as_shape, const Box& box,
                           std::span<std::byte> out) const {
  const TensorInfo& tensor = at(name);
  const std::int64_t count = element_count(tensor.shape);
  if (detail::checked_element_count(as_shape) != count) {
    refuse(path(), "tensor '{}' has the shape {}, which cannot be read as {}", name, to_string(tensor.shape),
           to_string(as_shape));
  }
  if (!lies_within(box, as_shape)) {
    refuse(path(), "the part {} at {} lies outside tensor '{}', read as {}", to_string(box.extents),
           to_string(box.origin), name, to_string(as_shape));
  }
  if (tensor.bytes < count) {
    refuse(path(), "tensor '{}' is {}, whose packed elements can only be read whole", name, tensor.stored_type);
  }
  const std::int64_t element_bytes = count == 0 ? 0 : tensor.bytes / count;
  check_room(path(), name, element_count(box.extents) * element_bytes, out);
  if (!out.empty()) read_box(state_->file, tensor.offset, element_bytes, as_shape, box, out);
}

struct SafetensorsWriter::State {
  explicit State(const std::filesystem::path& path) : file(path) {}

  detail::AtomicFile file;
  std::map<std::int64_t, std::string> names_by_end;
  std::int64_t expected = 0;
  std::int64_t written = 0;
};

SafetensorsWriter::SafetensorsWriter(const std::filesystem::path& path, const std::vector<Entry>& entries,
                                     const std::map<std::string, std::string>& metadata)
    : state_(std::make_unique<State>(path)) {
  state_->file.append(detail::encode_header(entries, metadata, path));
  for (const Entry& entry : entries) {
    state_->expected += detail::entry_bytes(entry, path);
    state_->names_by_end.emplace(state_->expected, entry.name);
  }
}

SafetensorsWriter::SafetensorsWriter(SafetensorsWriter&&) noexcept = default;
SafetensorsWriter& SafetensorsWriter::operator=(SafetensorsWriter&&) noexcept = default;
SafetensorsWriter::~SafetensorsWriter() = default;

void SafetensorsWriter::append(std::span<const std::byte> bytes) {
  if (std::ssize(bytes) > state_->expected - state_->written) {
    refuse(state_->file.path(), "got {} more bytes, but its tensors lack only {}", bytes.size(),
           state_->expected - state_->written);
  }
  state_->file.append(bytes);
  state_->written += std::ssize(bytes);
}

void SafetensorsWriter::seal() {
  if (const auto unfinished = state_->names_by_end.upper_bound(state_->written);
      unfinished != state_->names_by_end.end()) {
    refuse(state_->file.path(), "tensor '{}' still lacks {} bytes", unfinished->second,
           unfinished->first - state_->written);
  }
  state_->file.seal();
}

void SafetensorsWriter::commit() {
  seal();
  state_->file.commit();
}

}  // namespace tessera
