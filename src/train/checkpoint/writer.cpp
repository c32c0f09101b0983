#include "train/checkpoint/writer.hpp"

#include <algorithm>

#include "formats/file.hpp"
#include "formats/json.hpp"
#include "formats/weights/stored_codes.hpp"
#include "parameter/parameter_state.hpp"
#include "runtime/refuse.hpp"
#include "tessera/formats/safetensors.hpp"
#include "train/checkpoint/agreement.hpp"
#include "train/checkpoint/manifest.hpp"

namespace tessera::detail {
namespace {

namespace fs = std::filesystem;

/// Master weights, codes or their scales.
struct TensorToStore {
  Value value;
  std::optional<StoredTiling> tiling{};
};
/// The tensors to store, by name.
using Sources = std::map<std::string, TensorToStore>;

/// JSON would store other bytes as U+FFFD, and the text would not come back.
void require_utf8(const std::string& text, const std::string& what) {
  if (Json::parse(Json::string(text).dump(), what).text != text) refuse("checkpoint", "{} is not UTF-8 text", what);
}

Sources sources_of(const CheckpointContents& contents) {
  Sources sources;
  for (const ParameterGroup& group : contents.groups) {
    if (group.name.empty() || group.name.find('/') != std::string::npos) {
      refuse("checkpoint", "the group name '{}' is empty or has a slash", group.name);
    }
    for (const NamedParameter& entry : group.parameters) {
      const std::string name = tensor_name(group.name, entry.path);
      require_utf8(name, "a parameter's name");
      if (sources.contains(name)) refuse("checkpoint", "'{}' is listed twice", name);
      const std::optional<Codes>& codes = entry.parameter.state().codes();
      if (!codes || !is_storable(*codes)) {
        sources.emplace(name, TensorToStore{entry.parameter.state().master()});
        continue;
      }
      const Tiling& tiling = codes->tiling;
      const StoredTiling stored{tiling.batch.size(), tiling.batch.size() + tiling.rows.size(), tiling.block};
      sources.emplace(name, TensorToStore{codes->values, stored});
      sources.emplace(scales_name(name), TensorToStore{codes->scales});
    }
  }
  return sources;
}

/// Cuts a tensor into pieces, and gives each to the holder with the fewest bytes so far. All ranks plan alike.
StoredTensor plan(const Value& source, std::int64_t max_piece_bytes, std::vector<std::int64_t>& bytes_by_rank) {
  const Mesh& mesh = source.rank().mesh();
  const std::int64_t element_bytes = size_of(source.dtype());
  std::vector<Box> parts(mesh.size());
  for (int index = 0; index < mesh.size(); ++index)
    parts[index] = shard_of(mesh, index, source.layout(), source.shape());

  StoredTensor tensor{source.dtype(), PieceGrid::refining(parts, max_piece_bytes / element_bytes)};
  std::vector<std::vector<int>> holders(tensor.grid.piece_count());
  for (int index = 0; index < mesh.size(); ++index) {
    for (const std::int64_t piece : tensor.grid.overlapping(parts[index])) holders[piece].push_back(index);
  }
  for (std::int64_t piece = 0; piece < std::ssize(holders); ++piece) {
    const int writer = std::ranges::min(holders[piece], {}, [&](int index) { return bytes_by_rank[index]; });
    bytes_by_rank[writer] += element_count(tensor.grid.box(piece).extents) * element_bytes;
    tensor.shards.push_back(writer);
  }
  return tensor;
}

/// Writes this rank's pieces, and returns their checksums in the manifest's order.
std::vector<std::uint64_t> write_shard(Rank& rank, const fs::path& folder, const Manifest& manifest,
                                       const Sources& sources) {
  std::vector<SafetensorsWriter::Entry> entries;
  std::vector<View> views;
  for (const auto& [name, tensor] : manifest.tensors) {
    const Value& source = sources.at(name).value;
    const Box part = source.form().box();
    for (const std::int64_t piece : tensor.grid.overlapping(part)) {
      if (tensor.shards[piece] != rank.index()) continue;
      const Box box = tensor.grid.box(piece);
      entries.push_back({piece_name(name, piece), tensor.dtype, box.extents});
      views.push_back(source.local().view().part(relative_to(part, box)));
    }
  }
  if (entries.empty()) return {};

  SafetensorsWriter file(folder / shard_name(rank.index()), entries);
  std::vector<std::uint64_t> checksums;
  std::vector<std::byte> bytes;
  for (const View& view : views) {
    const Array piece = rank.device().empty(view.dtype, view.shape);
    rank.device().run(kernels::Copy{view, piece.view()});
    bytes.resize(piece.bytes());
    rank.device().read(piece, bytes);
    checksums.push_back(checksum(bytes));
    file.append(bytes);
  }
  file.commit();
  return checksums;
}

/// Lets the user put files in the empty folder, makes them durable, and returns their checksums.
std::map<std::string, std::uint64_t> add_files(const fs::path& folder, const CheckpointContents& contents) {
  if (contents.add_files) contents.add_files(folder);
  std::map<std::string, std::uint64_t> checksums;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    require_utf8(name, "an added file's name");
    if (name == manifest_name || (name.starts_with("shard-") && name.ends_with(".safetensors"))) {
      refuse("checkpoint", "an added file cannot have the name {}", name);
    }
    checksums[name] = checksum_of_file(entry.path());
    InputFile(entry.path()).sync();
  }
  return checksums;
}

void enter_checksums(const std::vector<std::vector<std::uint64_t>>& by_rank, Manifest& manifest) {
  std::vector<std::size_t> taken(by_rank.size());
  for (auto& [name, tensor] : manifest.tensors) {
    for (const std::int64_t shard : tensor.shards) tensor.checksums.push_back(by_rank[shard].at(taken[shard]++));
  }
}

}  // namespace

std::int64_t stored_bytes(const ParameterList& parameters) {
  std::int64_t total = 0;
  for (const auto& [name, source] : sources_of({.groups = {{"any", parameters}}})) {
    constexpr std::int64_t listing = 256;  // A tensor's entries in a shard's header and in the manifest.
    total += element_count(sizes(source.value.shape())) * size_of(source.value.dtype()) + listing;
  }
  return total;
}

void write_checkpoint(Rank& rank, const fs::path& folder, std::int64_t step, const CheckpointContents& contents,
                      const CheckpointOptions& options) {
  Manifest manifest{step, contents.values};
  Sources sources;
  together(rank, [&] {
    for (const auto& [name, value] : contents.values.all()) {
      require_utf8(name, "a value's name");
      if (const auto* text = std::get_if<std::string>(&value)) require_utf8(*text, "the value '" + name + "'");
    }
    sources = sources_of(contents);
    std::vector<std::int64_t> bytes_by_rank(rank.mesh().size());
    for (const auto& [name, source] : sources) {
      manifest.tensors[name] = plan(source.value, options.max_piece_bytes, bytes_by_rank);
      manifest.tensors[name].tiling = source.tiling;
    }
    if (rank.is_first()) manifest.file_checksums = add_files(folder, contents);
  });

  std::vector<std::uint64_t> own;
  together(rank, [&] { own = write_shard(rank, folder, manifest, sources); });
  const std::vector<std::vector<std::uint64_t>> checksums = gather_numbers(rank, own);
  together(rank, [&] {
    if (!rank.is_first()) return;
    enter_checksums(checksums, manifest);
    const std::string text = manifest.text();
    Manifest::parse(text, folder / manifest_name);  // Never publish what the reader's limits would refuse.
    write_file(folder / manifest_name, text);
  });
}

}  // namespace tessera::detail
