#include "tessera/generate/sampling.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "tessera/runtime/error.hpp"

namespace tessera {
namespace {

struct Candidate {
  std::int32_t id;
  float logit;
  double weight = 0;  ///< Proportional to the probability.
};

bool likelier(const Candidate& a, const Candidate& b) { return a.logit != b.logit ? a.logit > b.logit : a.id < b.id; }

/// One pass with a branch that is rarely taken, since a batch pays for it once for each row.
const float* first_largest_or_nan(std::span<const float> logits) {
  const float* found = logits.data();
  float largest = *found;
  for (const float& logit : logits) {
    if (logit <= largest) continue;
    if (std::isnan(logit)) return &logit;
    found = &logit;
    largest = logit;
  }
  return found;
}

double total_weight(const std::vector<Candidate>& candidates) {
  return std::accumulate(candidates.begin(), candidates.end(), 0.0,
                         [](double sum, const Candidate& candidate) { return sum + candidate.weight; });
}

/// The first candidate with which the weights pass `threshold`, or the last.
std::size_t first_past(const std::vector<Candidate>& candidates, double threshold) {
  std::size_t index = 0;
  for (double sum = candidates[0].weight; sum <= threshold && index + 1 < candidates.size();)
    sum += candidates[++index].weight;
  return index;
}

void keep_nucleus(std::vector<Candidate>& candidates, double share) {
  const double total = total_weight(candidates);
  // The tokens below this weigh less together than what is cut off, so most of a vocabulary needs no sorting.
  const double least = std::min(1.0, total * (1 - share) / static_cast<double>(candidates.size()));
  std::erase_if(candidates, [least](const Candidate& candidate) { return candidate.weight < least; });
  std::ranges::sort(candidates, likelier);
  candidates.resize(first_past(candidates, std::nextafter(total * share, 0.0)) + 1);
}

}  // namespace

void Sampling::check() const {
  if (temperature < 0 || !std::isfinite(temperature))
    throw InputError(fmt::format("sampling: the temperature is {}, not a finite number of 0 or more", temperature));
  if (top_k < 0) throw InputError(fmt::format("sampling: top-k is {}, not a count, or 0 for all tokens", top_k));
  if (std::isnan(top_p) || top_p < 0 || top_p > 1)
    throw InputError(fmt::format("sampling: top-p is {}, not from 0 to 1", top_p));
}

std::int32_t Sampling::choose(std::span<const float> logits, double draw) const {
  check();
  if (logits.empty()) throw InputError("sampling: there are no logits");
  const float* likeliest = first_largest_or_nan(logits);
  if (!std::isfinite(*likeliest)) throw Error("sampling: the model's logits are not finite");
  if (temperature == 0) return static_cast<std::int32_t>(likeliest - logits.data());

  std::vector<Candidate> candidates;
  candidates.reserve(logits.size());
  for (std::int32_t id = 0; id < std::ssize(logits); ++id) {
    if (std::isfinite(logits[id])) candidates.push_back({id, logits[id]});
  }
  if (top_k > 0 && top_k < std::ssize(candidates)) {
    std::ranges::partial_sort(candidates, candidates.begin() + top_k, likelier);
    candidates.resize(top_k);
  }
  for (Candidate& candidate : candidates) candidate.weight = std::exp((candidate.logit - *likeliest) / temperature);
  if (top_p < 1) keep_nucleus(candidates, top_p);
  return candidates[first_past(candidates, draw * total_weight(candidates))].id;
}

}  // namespace tessera
