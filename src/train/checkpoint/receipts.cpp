#include "train/checkpoint/receipts.hpp"

#include <fmt/format.h>

#include <set>

#include "formats/file.hpp"

namespace tessera::detail {
namespace {

namespace fs = std::filesystem;

std::string receipt_name(int rank) { return fmt::format(".receipt-{}", rank); }
std::string stage_plan_name(int stage) { return fmt::format(".plan-{}", stage); }

std::string take_file(const fs::path& file) {
  std::string bytes = read_file(file);
  remove_entry(file);
  return bytes;
}

}  // namespace

void enter_checksums(const std::vector<std::vector<std::uint64_t>>& by_rank, Manifest& manifest) {
  std::vector<std::size_t> taken(by_rank.size());
  for (auto& [name, tensor] : manifest.tensors) {
    tensor.checksums.clear();
    for (const std::int64_t shard : tensor.shards) tensor.checksums.push_back(by_rank[shard].at(taken[shard]++));
  }
}

void write_manifest(const fs::path& folder, const Manifest& manifest) {
  const std::string text = manifest.text();
  Manifest::parse(text, folder / manifest_name);  // Never publish what the reader's limits would refuse.
  write_file(folder / manifest_name, text);
}

void leave_receipt(const fs::path& folder, const Mesh& mesh, int rank, Manifest plan,
                   const std::vector<std::uint64_t>& checksums) {
  if (mesh.index_in_group(rank, mesh.axes_within_stage()) == 0) {
    for (auto& [name, tensor] : plan.tensors) tensor.checksums.assign(tensor.shards.size(), 0);
    write_file(folder / stage_plan_name(mesh.stages() > 1 ? mesh.coordinate(rank, Mesh::stage_axis) : 0), plan.text());
  }
  write_file(folder / receipt_name(rank),
             {reinterpret_cast<const char*>(checksums.data()), std::span(checksums).size_bytes()});
}

bool redeem_receipts(const fs::path& folder, const Mesh& mesh) {
  const std::set<std::string> names = list_folder(folder);
  for (int rank = 0; rank < mesh.size(); ++rank) {
    if (!names.contains(receipt_name(rank))) return false;
  }
  // Several ranks may have seen them all, and only one can move this.
  const fs::path claimed = folder / ".plan-claimed";
  std::error_code taken;
  fs::rename(folder / stage_plan_name(0), claimed, taken);
  if (taken) return false;

  Manifest whole = Manifest::parse(take_file(claimed), claimed);
  std::vector<std::vector<std::uint64_t>> checksums(mesh.size());
  for (int rank = 0; rank < mesh.size(); ++rank) {
    const std::string bytes = take_file(folder / receipt_name(rank));
    checksums[rank].resize(bytes.size() / sizeof(std::uint64_t));
    bytes.copy(reinterpret_cast<char*>(checksums[rank].data()), std::span(checksums[rank]).size_bytes());
  }
  for (int stage = 1; stage < mesh.stages(); ++stage) {
    const fs::path plan = folder / stage_plan_name(stage);
    whole.tensors.merge(Manifest::parse(take_file(plan), plan).tensors);
  }
  enter_checksums(checksums, whole);
  write_manifest(folder, whole);
  return true;
}

}  // namespace tessera::detail
