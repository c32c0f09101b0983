#include "formats/weights/weight_source.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "formats/weights/stacked_names.hpp"
#include "parameter/parameter_state.hpp"
#include "runtime/hash.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

struct FlatRange {
  std::int64_t first, count;
};

/// What `box` covers of the dimensions from `first_dim` to `end_dim`, once those are flattened.
std::vector<FlatRange> flat_ranges(const Dims& extents, const Box& box, std::size_t first_dim, std::size_t end_dim) {
  std::vector<FlatRange> ranges{{0, 1}};
  for (std::size_t dim = first_dim; dim < end_dim; ++dim) {
    std::vector<FlatRange> finer;
    for (const FlatRange& range : ranges) {
      if (box.extents[dim] == extents[dim]) {
        finer.push_back({range.first * extents[dim], range.count * extents[dim]});
        continue;
      }
      for (std::int64_t i = range.first; i < range.first + range.count; ++i) {
        finer.push_back({i * extents[dim] + box.origin[dim], box.extents[dim]});
      }
    }
    ranges = std::move(finer);
  }
  return ranges;
}

/// The blocks along one side of a matrix whose scales a rank holds: all, unless each has a single position.
std::vector<std::int64_t> held_blocks(const std::vector<FlatRange>& own, std::int64_t block, std::int64_t blocks) {
  std::vector<std::int64_t> held;
  for (const FlatRange& range : block == 1 ? own : std::vector{FlatRange{0, blocks}}) {
    for (std::int64_t i = 0; i < range.count; ++i) held.push_back(range.first + i);
  }
  return held;
}

/// A hash of this rank's part of the weights, read in pieces.
std::uint64_t fingerprint_of(const WeightSource& source, const Box& box) {
  std::uint64_t hash = static_cast<std::uint64_t>(source.dtype());
  const auto add = [&hash](std::span<const std::byte> bytes) {
    hash = hash_step(hash, std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()}));
  };
  source.read(box, add);
  if (source.dtype() != DType::e4m3) return hash;
  const std::vector<float> scales = source.read_scales(box);
  add(std::as_bytes(std::span(scales)));
  return hash;
}

void require_tied(const WeightSource& first, const WeightSource& second, const AnyParameter& parameter) {
  const Box box = parameter.state().master_form().box();
  if (fingerprint_of(first, box) == fingerprint_of(second, box)) return;
  refuse(second.entry().file.path(),
         "the tensors '{}' and '{}' differ, but the model ties them. If they are not meant to be tied, set "
         "tie_word_embeddings to false.",
         first.entry().name, second.entry().name);
}

/// The scales of FP8 weights that are passed over are passed over with them. Any other would be ignored unasked.
void require_no_stray_scales(const TensorCatalog& catalog, const std::vector<std::string>& unused) {
  for (const std::string& name : unused) {
    const std::optional<std::string> scaled = weight_scaled_by(name);
    if (!scaled) continue;
    const CatalogEntry* weight = catalog.find(*scaled);
    if (weight != nullptr && weight->is_fp8() && std::ranges::binary_search(unused, *scaled)) continue;
    refuse(catalog.at(name).file.path(), "nothing uses the scales '{}': the tensor '{}' {}", name, *scaled,
           weight == nullptr  ? "is missing"
           : weight->is_fp8() ? "has others"
                              : "is " + weight->type() + ", not FP8");
  }
}

/// Leaving out whole layers is a choice. Leaving out a bias or a norm of a layer would compute another model unasked.
void require_whole_layers(const TensorCatalog& catalog, const std::vector<std::string>& unused,
                          const std::set<std::string>& used, bool quantized) {
  const std::set<std::string> layers = layers_of(used);
  for (const std::string& name : unused) {
    if (!layers.contains(layer_of(name)) || may_go_unused(name, quantized)) continue;
    refuse(catalog.at(name).file.path(),
           "the tensor '{}' belongs to a layer of the model, but the config gives it no place", name);
  }
}

/// ModelOpt may describe its format in a file of its own, so the config need not have told.
void require_no_nvfp4(const TensorCatalog& catalog) {
  for (const auto& [name, entry] : catalog.entries()) {
    if (!name.ends_with("weight_scale_2") && !name.ends_with("weight_global_scale")) continue;
    refuse(entry.file.path(), "'{}' is a scale of NVFP4 weights, which are not read; use an FP8 or bfloat16 release",
           name);
  }
}

}  // namespace

WeightSource::WeightSource(const AnyParameter& parameter) : extents_(sizes(parameter.shape())), matrices_(parameter) {}

void WeightSource::add(const FileWeight& weight, const RowRun& run, std::int64_t first_in_file) {
  if (!pieces_.empty()) {
    const FileWeight& first = pieces_.front().weight;
    if (weight.dtype() != first.dtype()) {
      refuse(weight.entry().file.path(),
             "the tensor '{}' is {} and '{}' is {}, but a layer's experts must have one type", weight.entry().name,
             to_string(weight.dtype()), entry().name, to_string(dtype()));
    }
    if (weight.scales() && weight.scales()->block.columns != first.scales()->block.columns) {
      refuse(weight.entry().file.path(), "only one of the tensors '{}' and '{}' has its scales in blocks",
             weight.entry().name, entry().name);
    }
  }
  pieces_.push_back({weight, run.first, run.count, first_in_file});
}

void WeightSource::for_pieces(std::int64_t first, std::int64_t count, const PieceVisitor& visit) const {
  const std::int64_t end = first + count;
  for (auto piece = std::ranges::upper_bound(pieces_, first, {}, &Piece::first) - 1; first < end; ++piece) {
    const std::int64_t taken = std::min(end, piece->first + piece->count) - first;
    visit(piece->weight, piece->first_in_file + first - piece->first, taken);
    first += taken;
  }
}

void WeightSource::read(const Box& box, const std::function<void(std::span<const std::byte>)>& take) const {
  if (element_count(box.extents) == 0) return;
  Dims columns;
  Box part;
  for (std::size_t dim = matrices_.first_column_dim; dim < extents_.size(); ++dim) {
    columns.push_back(extents_[dim]);
    part.origin.push_back(box.origin[dim]);
    part.extents.push_back(box.extents[dim]);
  }
  const std::int64_t width = element_count(part.extents), step = std::max<std::int64_t>(elements_at_a_time / width, 1);
  std::vector<std::byte> bytes;
  const PieceVisitor read_piece = [&](const FileWeight& weight, std::int64_t first, std::int64_t count) {
    for (std::int64_t done = 0; done < count; done += step) {
      const std::int64_t rows = std::min(step, count - done);
      bytes.resize(rows * width * size_of(dtype()));
      weight.read(first + done, rows, columns, part, bytes);
      take(bytes);
    }
  };
  for (const FlatRange& range : flat_ranges(extents_, box, 0, matrices_.first_column_dim)) {
    for_pieces(range.first, range.count, read_piece);
  }
}

std::vector<WeightRows> WeightSource::rows(std::int64_t first, std::int64_t count) const {
  std::vector<WeightRows> parts;
  for_pieces(first, count, [&](const FileWeight& weight, std::int64_t start, std::int64_t taken) {
    parts.push_back(weight.rows(start, taken));
  });
  return parts;
}

ScaleBlock WeightSource::scale_block() const {
  const ScaleBlock stored = pieces_.front().weight.scales().value().block;
  // A block must divide the place of every change of scales within a matrix.
  std::int64_t rows = stored.rows == ScaleBlock::all ? 0 : stored.rows;
  for (const Piece& piece : pieces_) {
    const ScaleTensor& scales = piece.weight.scales().value();
    for (std::int64_t row = piece.first_in_file; row < piece.first_in_file + piece.count && rows != 1;
         row = scales.block_end(row)) {
      rows = std::gcd(rows, (piece.first + row - piece.first_in_file) % matrices_.height);
    }
  }
  return {rows == 0 ? ScaleBlock::all : rows, stored.columns};
}

std::vector<float> WeightSource::read_scales(const Box& box) const {
  const ScaleBlock block = scale_block();
  const Dims grid = block.grid(matrices_.height, matrices_.width);
  const std::size_t rows_from = matrices_.first_row_dim, columns_from = matrices_.first_column_dim;
  const auto rows = held_blocks(flat_ranges(extents_, box, rows_from, columns_from), block.rows, grid[0]);
  const auto columns = held_blocks(flat_ranges(extents_, box, columns_from, extents_.size()), block.columns, grid[1]);
  std::vector<float> scales;
  for (const std::int64_t matrix : held_blocks(flat_ranges(extents_, box, 0, rows_from), 1, matrices_.count)) {
    std::vector<float> by_row;
    for_pieces(matrix * matrices_.height, matrices_.height,
               [&](const FileWeight& weight, std::int64_t first, std::int64_t count) {
                 weight.read_scales(first, count, by_row);
               });
    for (const std::int64_t row : rows) {
      for (const std::int64_t column : columns) scales.push_back(by_row[row * block.rows * grid[1] + column]);
    }
  }
  return scales;
}

LocatedWeights locate_weights(const ParameterList& parameters, const TensorCatalog& catalog, const WeightTable& table,
                              const std::optional<Fp8Config>& fp8) {
  require_no_nvfp4(catalog);
  // A tied parameter has a source for each of its paths that the files have.
  std::vector<std::vector<WeightSource>> by_parameter(parameters.size());
  std::set<std::string> used;
  for (const MappedTensor& tensor : map_tensors(parameters, table, {catalog})) {
    const FileWeight weight(catalog, tensor.name, tensor.shape, tensor.width, fp8, tensor.transposed);
    used.insert(tensor.name);
    if (weight.scales()) used.insert(weight.scales()->name);
    std::int64_t row = 0;
    for (const RowRun& run : tensor.runs) {
      std::vector<WeightSource>& sources = by_parameter[run.parameter];
      if (run.first == 0) sources.emplace_back((parameters.begin() + std::ptrdiff_t(run.parameter))->parameter);
      sources.back().add(weight, run, row);
      row += run.count;
    }
  }

  LocatedWeights located;
  for (const auto& [name, entry] : catalog.entries()) {
    if (!used.contains(name) && !ends_in_any(name, table.ignored)) located.unused.push_back(name);
  }
  require_no_stray_scales(catalog, located.unused);
  const bool has_codes =
      std::ranges::any_of(catalog.entries(), [](const auto& entry) { return entry.second.is_fp8(); });
  require_whole_layers(catalog, located.unused, used, fp8 || has_codes);
  auto sources = by_parameter.begin();
  for (const NamedParameter& entry : parameters) {
    if (sources->empty()) refuse(entry.path, "another parameter's tensor has this one's name");
    for (const WeightSource& repeat : std::span(*sources).subspan(1)) {
      require_tied(sources->front(), repeat, entry.parameter);
    }
    located.sources.push_back(std::move((sources++)->front()));
  }
  return located;
}

}  // namespace tessera::detail
