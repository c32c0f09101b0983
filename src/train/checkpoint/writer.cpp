#include "train/checkpoint/writer.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "comm/stage_messages.hpp"
#include "formats/file.hpp"
#include "formats/json.hpp"
#include "formats/weights/stored_codes.hpp"
#include "parameter/parameter_state.hpp"
#include "runtime/host_limits.hpp"
#include "runtime/refuse.hpp"
#include "tessera/formats/safetensors.hpp"
#include "train/checkpoint/agreement.hpp"
#include "train/checkpoint/manifest.hpp"
#include "train/checkpoint/receipts.hpp"

namespace tessera::detail {
namespace {

namespace fs = std::filesystem;

/// Master weights, codes or their scales.
struct TensorToStore {
  Value value;
  std::optional<StoredTiling> tiling{};
};
/// The tensors that this pipeline stage stores, by name.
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
      if (!entry.parameter.state().is_first_held_here()) continue;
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

/// Cuts a tensor into pieces, and gives each to the holder with the fewest bytes so far. A stage's ranks plan alike.
StoredTensor plan(const Value& source, std::int64_t max_piece_bytes, std::vector<std::int64_t>& bytes_by_rank) {
  const Mesh& mesh = source.rank().mesh();
  const std::int64_t element_bytes = size_of(source.dtype());
  const std::vector<int> ranks = mesh.group(source.rank().index(), mesh.axes_within_stage());
  std::vector<Box> parts(ranks.size());
  for (std::size_t i = 0; i < ranks.size(); ++i) parts[i] = shard_of(mesh, ranks[i], source.layout(), source.shape());

  StoredTensor tensor{source.dtype(), PieceGrid::refining(parts, max_piece_bytes / element_bytes)};
  std::vector<std::vector<int>> holders(tensor.grid.piece_count());
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    for (const std::int64_t piece : tensor.grid.overlapping(parts[i])) holders[piece].push_back(ranks[i]);
  }
  for (std::int64_t piece = 0; piece < std::ssize(holders); ++piece) {
    const int writer = std::ranges::min(holders[piece], {}, [&](int index) { return bytes_by_rank[index]; });
    bytes_by_rank[writer] += element_count(tensor.grid.box(piece).extents) * element_bytes;
    tensor.shards.push_back(writer);
  }
  return tensor;
}

/// All that decides how these tensors are cut and dealt out.
std::string outline_of(const Sources& sources) {
  std::string outline;
  for (const auto& [name, source] : sources) {
    const Value& value = source.value;
    outline += fmt::format("{} {} {} {}\n", name, to_string(value.dtype()), to_string(value.layout()),
                           to_string(sizes(value.shape())));
  }
  return outline;
}

/// The pieces that one rank writes, in the manifest's order.
struct Shard {
  struct Piece {
    Array owner;  ///< While it is held here, an update of the parameter goes to new memory.
    View view;
  };
  std::vector<SafetensorsWriter::Entry> entries;
  std::vector<Piece> pieces;
  std::int64_t held_bytes = 0;  ///< What keeping the pieces as they are would take of the host's memory.
};

Shard shard_of_rank(Rank& rank, const Manifest& manifest, const Sources& sources) {
  Shard shard;
  for (const auto& [name, tensor] : manifest.tensors) {
    const Value& source = sources.at(name).value;
    const Box part = source.form().box();
    std::int64_t bytes = 0;
    for (const std::int64_t piece : tensor.grid.overlapping(part)) {
      if (tensor.shards[piece] != rank.index()) continue;
      const Box box = tensor.grid.box(piece);
      shard.entries.push_back({piece_name(name, piece), tensor.dtype, box.extents});
      shard.pieces.push_back({source.local(), source.local().view().part(relative_to(part, box))});
      bytes += element_count(box.extents) * size_of(tensor.dtype);
    }
    shard.held_bytes += bytes > 0 && !rank.device().cuda_stream() ? source.local().bytes() : bytes;
  }
  return shard;
}

Array contiguous_copy(Device& device, const View& view) {
  Array copy = device.empty(view.dtype, view.shape);
  device.run(kernels::Copy{view, copy.view()});
  return copy;
}

/// The ranks of a host take half of its spare memory at most.
bool host_has_room(Rank& rank, std::int64_t bytes) {
  const std::span<const int> hosts = rank.communicator().transport().hosts();
  const std::int64_t sharers = hosts.empty() ? rank.mesh().size() : std::ranges::count(hosts, hosts[rank.index()]);
  return bytes <= spare_memory() / 2 / sharers;
}

/// A GPU has no room for a second copy of its parameters, and its stream belongs to the rank's thread.
void move_to_host(Shard& shard, Device& gpu, Device& host) {
  for (Shard::Piece& piece : shard.pieces) {
    const Array copy = host.empty(piece.view.dtype, piece.view.shape);
    gpu.read(contiguous_copy(gpu, piece.view), {copy.view().data(), static_cast<std::size_t>(copy.bytes())});
    piece = {copy, copy.view()};
  }
}

/// Returns the pieces' checksums, and lets go of each as soon as it is written.
std::vector<std::uint64_t> write_shard(const fs::path& path, Shard& shard, Device& device,
                                       const std::atomic<bool>& stopping) {
  if (shard.entries.empty()) return {};
  SafetensorsWriter file(path, shard.entries);
  std::vector<std::uint64_t> checksums;
  std::vector<std::byte> from_gpu;
  for (Shard::Piece& held : shard.pieces) {
    if (stopping) return {};
    Shard::Piece piece = std::exchange(held, {});
    if (!piece.view.contiguous() || device.cuda_stream()) {
      piece.owner = contiguous_copy(device, piece.view);
      piece.view = piece.owner.view();
    }
    std::span<std::byte> bytes(piece.view.data(), piece.view.size() * size_of(piece.view.dtype));
    if (device.cuda_stream()) {
      from_gpu.resize(bytes.size());
      device.read(piece.owner, bytes = from_gpu);
    }
    checksums.push_back(checksum(bytes));
    file.append(bytes);
  }
  file.commit();
  return checksums;
}

/// Lets the user put files in the empty folder, and returns their names with those of the files to be copied.
std::set<std::string> add_files(const fs::path& folder, const CheckpointContents& contents) {
  if (contents.add_files) contents.add_files(folder);
  std::set<std::string> names = list_folder(folder);
  for (const auto& [name, source] : contents.copied_files) names.insert(name);
  for (const std::string& name : names) {
    require_utf8(name, "an added file's name");
    if (name == manifest_name || name.find('/') != std::string::npos ||
        (name.starts_with("shard-") && name.ends_with(".safetensors"))) {
      refuse("checkpoint", "an added file cannot have the name {}", name);
    }
  }
  return names;
}

/// Makes the added files durable, and returns their checksums.
std::map<std::string, std::uint64_t> seal_files(const fs::path& folder, const std::set<std::string>& names,
                                                const std::map<std::string, fs::path>& copied) {
  std::map<std::string, std::uint64_t> checksums;
  for (const std::string& name : names) {
    if (copied.contains(name)) copy_file_whole(copied.at(name), folder / name);
    checksums[name] = checksum_of_file(folder / name);
    InputFile(folder / name).sync();
  }
  return checksums;
}

}  // namespace

std::int64_t stored_bytes(const ParameterList& parameters) {
  std::int64_t total = 0;
  for (const auto& [name, source] : sources_of({.groups = {{"any", parameters}}})) {
    constexpr std::int64_t listing = 256;  // A tensor's entries in a shard's header and in the manifest.
    total += element_count(sizes(source.value.shape())) * size_of(source.value.dtype()) + listing;
  }
  if (parameters.size() == 0 || parameters.begin()->parameter.rank().mesh().stages() == 1) return total;
  Rank& rank = parameters.begin()->parameter.rank();
  const auto by_rank = gather_numbers(rank, std::vector{static_cast<std::uint64_t>(total)});
  total = 0;
  for (const int other : rank.mesh().group(0, {Mesh::stage_axis}))
    total += static_cast<std::int64_t>(by_rank[other][0]);
  return total;
}

void CheckpointWriter::start(const fs::path& folder, std::int64_t step, const CheckpointContents& contents,
                             bool in_background) {
  folder_ = folder;
  manifest_.step = step;
  manifest_.values = contents.values;
  stopping_ = false;
  Shard shard;
  std::set<std::string> added;
  std::shared_ptr<Device> host;
  together(rank_, [&] {
    for (const auto& [name, value] : contents.values.all()) {
      require_utf8(name, "a value's name");
      if (const auto* text = std::get_if<std::string>(&value)) require_utf8(*text, "the value '" + name + "'");
    }
    const Sources sources = sources_of(contents);
    if (std::string outline = outline_of(sources); outline != planned_for_) {
      planned_for_.clear();
      manifest_.tensors.clear();
      std::vector<std::int64_t> bytes_by_rank(rank_.mesh().size());
      for (const auto& [name, source] : sources)
        manifest_.tensors[name] = plan(source.value, options_.max_piece_bytes, bytes_by_rank);
      planned_for_ = std::move(outline);
    }
    for (const auto& [name, source] : sources) manifest_.tensors[name].tiling = source.tiling;
    if (rank_.is_first()) added = add_files(folder, contents);

    shard = shard_of_rank(rank_, manifest_, sources);
    if (in_background && host_has_room(rank_, shard.held_bytes)) host = make_cpu_device(1);
    if (host && rank_.device().cuda_stream()) move_to_host(shard, rank_.device(), *host);
  });

  std::packaged_task<Written()> write([this, host, added, own = std::move(shard),
                                       copied = contents.copied_files]() mutable {
    Shard taken = std::move(own);
    return Written{write_shard(folder_ / shard_name(rank_.index()), taken, host ? *host : rank_.device(), stopping_),
                   seal_files(folder_, added, copied)};
  });
  if (!host) write();
  written_ = !host ? write.get_future() : std::async(std::launch::async, [task = std::move(write)]() mutable {
    task();
    return task.get_future().get();
  });
}

bool CheckpointWriter::is_busy() const {
  return written_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

void CheckpointWriter::finish() {
  Written own;
  together(rank_, [&] { own = written_.get(); });
  const std::vector<std::vector<std::uint64_t>> checksums = gather_numbers(rank_, own.piece_checksums);
  together(rank_, [&] {
    const Mesh& mesh = rank_.mesh();
    if (mesh.index_in_group(rank_.index(), mesh.axes_within_stage()) != 0) return;
    enter_checksums(checksums, manifest_);
    if (!rank_.is_first()) return send_parcel(rank_, {manifest_.text()}, 0);
    Manifest whole = manifest_;
    whole.file_checksums = own.file_checksums;
    for (int stage = 1; stage < mesh.stages(); ++stage)
      whole.tensors.merge(Manifest::parse(receive_parcel(rank_, stage).note, folder_ / manifest_name).tensors);
    write_manifest(folder_, whole);
  });
}

bool CheckpointWriter::finish_alone() {
  if (!written_.valid()) throw Error("the save was given up");
  const Written own = written_.get();
  Manifest plan = manifest_;
  plan.file_checksums = own.file_checksums;
  leave_receipt(folder_, rank_.mesh(), rank_.index(), std::move(plan), own.piece_checksums);
  try {
    return redeem_receipts(folder_, rank_.mesh());
  } catch (const Error&) {
    if (is_folder(folder_)) throw;
    return false;  // Another rank has just given it its name.
  }
}

void CheckpointWriter::stop() noexcept {
  stopping_ = true;
  written_ = {};
}

}  // namespace tessera::detail
