#include "data/selection.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "data/shuffle.hpp"

namespace tessera::detail {
namespace {

/// Stretches of another source, one after the other.
class SelectedIds final : public IdSource {
 public:
  explicit SelectedIds(std::shared_ptr<const IdSource> whole) : whole_(std::move(whole)) {}

  /// Stretches must be added in ascending order.
  void add(std::int64_t first, std::int64_t count) {
    if (first != end_) stretches_.append(std::bit_cast<Words>(Stretch{size_, first}));
    size_ += count;
    end_ = first + count;
  }

  std::int64_t size() const override { return size_; }
  std::optional<std::int64_t> row_size() const override { return whole_->row_size(); }
  void read(std::int64_t first, std::span<std::int64_t> out) const override { gather(first, out, &IdSource::read); }
  void read_marks(std::int64_t first, std::span<std::uint8_t> out) const override {
    gather(first, out, &IdSource::read_marks);
  }

 private:
  struct Stretch {
    std::int64_t first = 0, first_in_whole = 0;
  };
  using Words = std::array<std::uint32_t, 4>;

  Stretch stretch(std::int64_t index) const {
    if (4 * index == stretches_.size()) return {size_, end_};
    Words words{};
    stretches_.read(4 * index, words);
    return std::bit_cast<Stretch>(words);
  }

  template <class T>
  void gather(std::int64_t first, std::span<T> out, void (IdSource::*from)(std::int64_t, std::span<T>) const) const {
    std::int64_t index = 0;
    for (std::int64_t after = stretches_.size() / 4; after - index > 1;) {
      const std::int64_t middle = (index + after) / 2;
      (stretch(middle).first <= first ? index : after) = middle;
    }
    for (Stretch here = stretch(index); !out.empty();) {
      const Stretch next = stretch(++index);
      const std::int64_t count = std::min<std::int64_t>(std::ssize(out), next.first - first);
      (*whole_.*from)(here.first_in_whole + first - here.first, out.first(count));
      out = out.subspan(count);
      first += count;
      here = next;
    }
  }

  std::shared_ptr<const IdSource> whole_;
  ScratchArray stretches_;
  std::int64_t size_ = 0, end_ = -1;
};

/// Whether to hold out whole documents. A few long texts, or one that dwarfs the others, would miss the share by far.
bool splits_by_documents(const IdSurvey& survey, std::int64_t size, double share) {
  const auto documents = static_cast<double>(survey.documents), tokens = static_cast<double>(size);
  return survey.examples > 0 ||
         (survey.documents > 1 && share * documents >= 0.5 &&
          static_cast<double>(survey.longest_document) <= std::max(share * tokens, 4 * tokens / documents));
}

}  // namespace

FittingIds without_long_examples(const std::shared_ptr<const IdSource>& ids, std::int64_t size) {
  const auto fitting = std::make_shared<SelectedIds>(ids);
  std::int64_t left_out = 0;
  for_each_document(*ids, [&](const Document& document) {
    if (document.is_supervised && document.size > size) {
      ++left_out;
    } else {
      fitting->add(document.first, document.size);
    }
  });
  return {fitting, left_out};
}

std::optional<SplitIds> hold_out(const std::shared_ptr<const IdSource>& ids, const IdSurvey& survey, double share) {
  const auto kept = std::make_shared<SelectedIds>(ids), held_out = std::make_shared<SelectedIds>(ids);
  const auto share_of = [&](std::int64_t count, std::int64_t least) {
    return std::clamp<std::int64_t>(std::llround(share * static_cast<double>(count)), least, count - least);
  };
  const std::optional<std::int64_t> row = ids->row_size();
  if (!row && !splits_by_documents(survey, ids->size(), share)) {
    if (ids->size() < 4) return std::nullopt;
    const std::int64_t end = share_of(ids->size(), 2);  // An input and its target.
    kept->add(0, ids->size() - end);
    held_out->add(ids->size() - end, end);
    return SplitIds{kept, held_out};
  }
  const std::int64_t count = row ? ids->size() / *row : survey.documents;
  if (count < 2) return std::nullopt;
  std::int64_t index = 0;
  const auto assign = [&, wanted = share_of(count, 1)](const Document& document) {
    (shuffled(index++, count, 0) < wanted ? held_out : kept)->add(document.first, document.size);
  };
  if (!row) for_each_document(*ids, assign);
  while (row && index < count) assign({index * *row, *row});
  return SplitIds{kept, held_out};
}

}  // namespace tessera::detail
