#include <algorithm>
#include <set>

#include "formats/file.hpp"
#include "formats/model_files.hpp"
#include "formats/weights/stored_codes.hpp"
#include "formats/weights/table_choice.hpp"
#include "formats/weights/weight_source.hpp"
#include "nn/adapted.hpp"
#include "parameter/parameter_state.hpp"
#include "tessera/io/weights.hpp"
#include "tessera/quant/codes.hpp"

namespace tessera {
namespace detail {
namespace {

Array read_own_part(const WeightSource& source, const Form& form) {
  Array part = form.empty(source.dtype());
  std::int64_t filled = 0;
  source.read(form.box(), [&](std::span<const std::byte> bytes) {
    const std::int64_t count = std::ssize(bytes) / size_of(part.dtype());
    form.device().write(bytes, part.flat_part(filled, count));
    filled += count;
  });
  return part;
}

void load_parameter(const WeightSource& source, ParameterState& state) {
  state.has_codes_elsewhere = !state.is_here() && source.dtype() == DType::e4m3;
  if (!state.is_here()) return;
  const Form form = source.dtype() == DType::e4m3 ? state.form : state.master_form();
  const Array stored = read_own_part(source, form);
  if (stored.dtype() == DType::e4m3) {
    const Matrices& matrices = source.matrices();
    const Tiling tiling =
        tiling_in_order(form.layout.names(), matrices.first_row_dim, matrices.first_column_dim, source.scale_block());
    const Form of_scales = scales_form(form, tiling);
    const Array scales = form.device().upload<float>(source.read_scales(form.box()), of_scales.box().extents);
    return state.set_codes({{form, stored}, {of_scales, scales}, tiling});
  }
  // State, such as a router's bias, moves in steps that a narrower type would lose.
  const bool widens = stored.dtype() == DType::float16 || state.options.kind == ParameterKind::state;
  state.set_master({form, widens ? form.device().convert(stored, DType::float32) : stored});
}

}  // namespace
}  // namespace detail

std::vector<std::string> load_weights(const ParameterList& model, const std::filesystem::path& folder,
                                      const ModelConfig& config, const std::optional<WeightTable>& table) {
  const ParameterList parameters = detail::without_factors(model);
  const detail::TensorCatalog catalog(folder);
  const detail::LocatedWeights located = detail::locate_weights(
      parameters, catalog, detail::choose_table(parameters, config, table), detail::read_fp8_config(config));
  auto source = located.sources.begin();
  for (const NamedParameter& entry : parameters) detail::load_parameter(*source++, entry.parameter.state());
  return located.unused;
}

std::vector<std::string> load_weights(const ParameterList& parameters, const std::filesystem::path& folder) {
  const bool has_config = detail::entry_exists(folder / detail::model_files::config);
  return load_weights(parameters, folder, has_config ? ModelConfig::read(folder) : ModelConfig::parse("{}", folder));
}

bool has_all_weights(const ParameterList& model, const std::filesystem::path& folder, const ModelConfig& config) {
  const ParameterList parameters = detail::without_factors(model);
  const detail::TensorCatalog catalog(folder);
  return std::ranges::all_of(detail::map_tensors(parameters, detail::choose_table(parameters, config), {catalog}),
                             [&](const detail::MappedTensor& tensor) { return catalog.contains(tensor.name); });
}

void initialize_as_stored(const ParameterList& model, const ModelConfig& config, std::uint64_t seed) {
  const ParameterList parameters = detail::without_factors(model);
  const std::optional<detail::Fp8Config> fp8 = detail::read_fp8_config(config);
  if (!fp8) return initialize(parameters, seed);
  std::set<std::size_t> quantized;
  const WeightTable table = detail::choose_table(parameters, config);
  for (const auto& tensor : detail::map_tensors(parameters, table, {detail::TensorCatalog()})) {
    if (!tensor.quantizable) continue;
    for (const detail::RowRun& run : tensor.runs) quantized.insert(run.parameter);
  }
  std::size_t index = 0;
  for (const NamedParameter& entry : parameters) {
    initialize(std::vector{entry}, seed);
    if (!quantized.contains(index++) || !entry.parameter.is_on_this_stage()) continue;
    const detail::Matrices matrices(entry.parameter);
    const auto tiling = detail::tiling_in_order(entry.parameter.layout().names(), matrices.first_row_dim,
                                                matrices.first_column_dim, fp8->block.value_or(ScaleBlock::per_row()));
    detail::ParameterState& state = entry.parameter.state();
    state.set_codes(detail::encode(state.master(), tiling, {DType::e4m3}));
  }
}

}  // namespace tessera
