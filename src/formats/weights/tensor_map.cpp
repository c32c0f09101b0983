#include "formats/weights/tensor_map.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

/// The longest spelling that the source has, or else the first.
std::string prefix_in_files(const RenamedPrefix& prefix, const TensorCatalog& source) {
  if (prefix.in_files.empty()) refuse("the weight table", "the prefix '{}' has no spelling in files", prefix.path);
  const std::string* longest = nullptr;
  for (const std::string& spelling : prefix.in_files) {
    if (source.has_prefix(spelling) && (longest == nullptr || spelling.size() > longest->size())) longest = &spelling;
  }
  return longest != nullptr ? *longest : prefix.in_files.front();
}

void transpose_in_files(MappedTensor& tensor) {
  if (tensor.shape.size() != 2 || tensor.shape[1] != tensor.width) {
    refuse(tensor.name, "the weight table transposes this tensor, but its shape {} is not that of a matrix",
           to_string(tensor.shape));
  }
  tensor.shape = {tensor.shape[1], tensor.shape[0]};
  tensor.transposed = true;
  tensor.quantizable = false;
}

Dims saved_shape(const AnyParameter& parameter) {
  return parameter.options().saved_shape.value_or(sizes(parameter.shape()));
}

std::int64_t product_of_dims(const Dims& extents, std::size_t first, std::size_t end) {
  return std::accumulate(extents.begin() + first, extents.begin() + end, std::int64_t{1}, std::multiplies());
}

/// Where "up_proj.weight" starts in "mlp.experts.up_proj.weight".
std::size_t projection_start(const std::string& path) {
  const std::size_t leaf = path.rfind('.');
  if (leaf == std::string::npos || leaf == 0) {
    refuse(path, "the weights of experts need a path such as 'experts.up_proj.weight'");
  }
  const std::size_t dot = path.rfind('.', leaf - 1);
  return dot == std::string::npos ? 0 : dot + 1;
}

class TensorMapper {
 public:
  TensorMapper(const ParameterList& parameters, const WeightTable& table, const MapChoices& choices)
      : parameters_(parameters.begin(), parameters.end()), table_(table), choices_(choices) {
    for (const RenamedPrefix& prefix : table.prefixes)
      prefixes_.emplace_back(prefix.path, prefix_in_files(prefix, choices.source));
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      for (const std::string& path : paths_of(i)) index_by_path_.emplace(path, i);
    }
  }

  std::vector<MappedTensor> all() const {
    std::vector<MappedTensor> tensors;
    std::set<std::string> taken;
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      // A tied parameter has the paths that the source has it under, or else its first.
      std::vector<std::string> paths = paths_of(i);
      std::erase_if(paths, [&](const std::string& path) { return !is_stored(i, path); });
      if (paths.empty()) paths.push_back(parameters_[i].path);
      for (const std::string& path : paths) {
        for (MappedTensor& tensor : tensors_of(i, path)) {
          tensor.quantizable &= !ends_in_any(tensor.name, table_.unquantized);
          if (ends_in_any(tensor.name, table_.transposed)) transpose_in_files(tensor);
          if (taken.insert(tensor.name).second) tensors.push_back(std::move(tensor));
        }
      }
    }
    return tensors;
  }

 private:
  const AnyParameter& parameter(std::size_t index) const { return parameters_[index].parameter; }
  bool is_linear(std::size_t index) const {
    return parameter(index).operation() == Operation::dot || parameter(index).operation() == Operation::gmm;
  }

  std::vector<std::string> paths_of(std::size_t index) const {
    std::vector<std::string> paths = parameters_[index].aliases;
    paths.insert(paths.begin(), parameters_[index].path);
    return paths;
  }

  std::string in_files(const std::string& name) const {
    for (const auto& [path, spelling] : prefixes_) {
      if (!name.starts_with(path)) continue;
      // The names of repeated tensors come from the files, and have the longer spelling already.
      const bool is_spelled = spelling.starts_with(path) && name.starts_with(spelling);
      return is_spelled ? name : spelling + name.substr(path.size());
    }
    return name;
  }

  bool is_stored(std::size_t index, const std::string& path) const {
    return parameters_[index].aliases.empty() || choices_.source.contains(tensors_of(index, path)[0].name);
  }

  std::vector<MappedTensor> tensors_of(std::size_t index, const std::string& path) const {
    if (parameter(index).options().experts) return of_experts(index, path);
    for (const JoinedTensor& joined : table_.joined) {
      for (const std::string& part : joined.parts) {
        if (!ends_in(path, part)) continue;
        const std::string owner = path.substr(0, path.size() - part.size());
        const bool stored_apart =
            choices_.source.contains(in_files(path)) && !choices_.source.contains(in_files(owner + joined.name));
        if (!stored_apart) return {of_joined(joined, owner)};
      }
    }
    const Matrices matrices(parameter(index));
    const Dims shape = saved_shape(parameter(index));
    return {{.name = in_files(path),
             .shape = shape,
             .width = matrices.width,
             .runs = {{index, 0, matrices.height}},
             .quantizable = is_linear(index) && shape.size() == 2 && shape[1] == matrices.width}};
  }

  std::size_t sibling(const std::string& path, const std::string& tensor) const {
    const auto found = index_by_path_.find(path);
    if (found == index_by_path_.end()) refuse(tensor, "this tensor needs a parameter '{}', and there is none", path);
    return found->second;
  }

  /// Deals out the rows of the parts in `groups` rounds. The shape has just the number of rows.
  MappedTensor interleaved(const std::string& name, const std::vector<std::size_t>& parts, std::int64_t groups) const {
    MappedTensor tensor{.name = in_files(name), .width = Matrices(parameter(parts[0])).width};
    std::vector<std::int64_t> shares;
    for (const std::size_t part : parts) {
      const Matrices matrices(parameter(part));
      if (matrices.width != tensor.width || groups == 0 || matrices.count * matrices.height % groups != 0) {
        refuse(name, "'{}' has the shape {}, which is not {} groups of rows of {} elements", parameters_[part].path,
               to_string(saved_shape(parameter(part))), groups, tensor.width);
      }
      shares.push_back(matrices.count * matrices.height / groups);
    }
    for (std::int64_t group = 0; group < groups; ++group) {
      for (std::size_t i = 0; i < parts.size(); ++i) tensor.runs.push_back({parts[i], group * shares[i], shares[i]});
    }
    tensor.shape = {groups * std::accumulate(shares.begin(), shares.end(), std::int64_t{0})};
    return tensor;
  }

  MappedTensor of_joined(const JoinedTensor& joined, const std::string& owner) const {
    const std::string name = owner + joined.name;
    std::vector<std::size_t> parts;
    parts.reserve(joined.parts.size());
    for (const std::string& part : joined.parts) parts.push_back(sibling(owner + part, name));
    const std::int64_t groups =
        joined.grouped_like.empty() ? 1 : parameter(sibling(owner + joined.grouped_like, name)).shape()[0].size;
    MappedTensor tensor = interleaved(name, parts, groups);
    if (joined.depthwise) tensor.shape.push_back(1);
    if (saved_shape(parameter(parts[0])).size() > 1) tensor.shape.push_back(tensor.width);
    tensor.quantizable = is_linear(parts[0]) && tensor.shape.size() == 2;
    return tensor;
  }

  std::vector<MappedTensor> of_experts(std::size_t index, const std::string& path) const {
    const ExpertStorage& storage = *parameter(index).options().experts;
    const Matrices matrices(parameter(index));
    const std::size_t start = projection_start(path);
    const std::string owner = path.substr(0, start), stacked = owner + storage.stacked_name;
    const auto name_of = [&](std::int64_t expert) {
      return in_files(fmt::format("{}{}.{}", owner, expert, path.substr(start)));
    };
    Dims shape = saved_shape(parameter(index));
    const bool quantizable = is_linear(index) && shape.size() == 3 && shape[2] == matrices.width;
    if (choices_.stack_experts.value_or(choices_.source.contains(in_files(stacked)) ||
                                        (table_.stacks_experts && !choices_.source.contains(name_of(0))))) {
      shape[1] *= storage.parts;
      MappedTensor tensor = interleaved(stacked, stacked_parts(owner, storage), matrices.count);
      tensor.shape = shape;
      tensor.quantizable = quantizable;
      return {tensor};
    }
    shape.erase(0);
    std::vector<MappedTensor> tensors;
    tensors.reserve(matrices.count);
    for (std::int64_t expert = 0; expert < matrices.count; ++expert) {
      tensors.push_back({.name = name_of(expert),
                         .shape = shape,
                         .width = matrices.width,
                         .runs = {{index, expert * matrices.height, matrices.height}},
                         .quantizable = quantizable});
    }
    return tensors;
  }

  /// The parameters under `owner` that share a stacked tensor, in their order there.
  std::vector<std::size_t> stacked_parts(const std::string& owner, const ExpertStorage& storage) const {
    std::map<int, std::size_t> by_place;
    for (auto next = index_by_path_.lower_bound(owner); next != index_by_path_.end() && next->first.starts_with(owner);
         ++next) {
      const std::optional<ExpertStorage>& other = parameter(next->second).options().experts;
      if (!other || other->stacked_name != storage.stacked_name) continue;
      const std::size_t holder = by_place.emplace(other->part, next->second).first->second;
      if (holder == next->second) continue;
      refuse(owner + storage.stacked_name, "'{}' and '{}' are both part {} of this tensor. Name a tensor for each.",
             parameters_[holder].path, next->first, other->part);
    }
    if (std::ssize(by_place) != storage.parts) {
      refuse(owner + storage.stacked_name, "this tensor needs {} parameters, and there are {}", storage.parts,
             by_place.size());
    }
    std::vector<std::size_t> parts;
    parts.reserve(by_place.size());
    for (const auto& [place, index] : by_place) parts.push_back(index);
    return parts;
  }

  std::vector<NamedParameter> parameters_;
  std::map<std::string, std::size_t> index_by_path_;
  const WeightTable& table_;
  const MapChoices& choices_;
  std::vector<std::pair<std::string, std::string>> prefixes_;  ///< Each start of a path, and how the files spell it.
};

}  // namespace

Matrices::Matrices(const AnyParameter& parameter) : first_row_dim(parameter.options().experts ? 1 : 0) {
  const Dims extents = sizes(parameter.shape()), saved = saved_shape(parameter);
  const std::size_t rank = extents.size();
  first_column_dim = rank;
  if (saved.size() >= first_row_dim + 2) {
    // The columns are the last dimensions that make up the last saved extent, which leave one to the rows if they can.
    for (std::size_t dim = rank; dim-- > first_row_dim;) {
      const bool wanted = dim > first_row_dim || first_column_dim == rank;
      if (wanted && product_of_dims(extents, dim, rank) == saved.back()) first_column_dim = dim;
    }
  }
  count = product_of_dims(extents, 0, first_row_dim);
  height = product_of_dims(extents, first_row_dim, first_column_dim);
  width = product_of_dims(extents, first_column_dim, rank);
}

std::vector<MappedTensor> map_tensors(const ParameterList& parameters, const WeightTable& table,
                                      const MapChoices& choices) {
  return TensorMapper(parameters, table, choices).all();
}

bool ends_in(const std::string& name, const std::string& end) {
  return name.ends_with(end) && (name.size() == end.size() || name[name.size() - end.size() - 1] == '.');
}

bool ends_in_any(const std::string& name, const std::vector<std::string>& ends) {
  return std::ranges::any_of(ends, [&](const std::string& end) { return ends_in(name, end); });
}

}  // namespace tessera::detail
