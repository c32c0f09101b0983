#include "data/selection.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "data/shuffle.hpp"

namespace tessera::detail {
namespace {

struct Stretch {
  std::int64_t first = 0, first_in_whole = 0;
};
using StretchWords = std::array<std::uint32_t, 4>;

class StretchList {
 public:
  /// Stretches must be added in ascending order.
  void add(std::int64_t first, std::int64_t count) {
    if (first != end_) stretches_.append(std::bit_cast<StretchWords>(Stretch{size_, first}));
    size_ += count;
    end_ = first + count;
  }

  /// The stretches, and an empty one where they end.
  ScratchArray finish() && {
    stretches_.append(std::bit_cast<StretchWords>(Stretch{size_, end_}));
    return std::move(stretches_);
  }

 private:
  ScratchArray stretches_;
  std::int64_t size_ = 0, end_ = -1;
};

/// Stretches of another source, one after the other.
class SelectedIds final : public IdSource {
 public:
  SelectedIds(std::shared_ptr<const IdSource> whole, ScratchArray stretches)
      : whole_(std::move(whole)), stretches_(std::move(stretches)), size_(stretch(count()).first) {}

  std::int64_t size() const override { return size_; }
  std::optional<std::int64_t> row_size() const override { return whole_->row_size(); }
  void read(std::int64_t first, std::span<std::int64_t> out) const override { gather(first, out, &IdSource::read); }
  void read_marks(std::int64_t first, std::span<std::uint8_t> out) const override {
    gather(first, out, &IdSource::read_marks);
  }

 private:
  std::int64_t count() const { return stretches_.size() / 4 - 1; }

  Stretch stretch(std::int64_t index) const {
    StretchWords words{};
    stretches_.read(4 * index, words);
    return std::bit_cast<Stretch>(words);
  }

  template <class T>
  void gather(std::int64_t first, std::span<T> out, void (IdSource::*from)(std::int64_t, std::span<T>) const) const {
    std::int64_t index = 0;
    for (std::int64_t after = count(); after - index > 1;) {
      const std::int64_t middle = (index + after) / 2;
      (stretch(middle).first <= first ? index : after) = middle;
    }
    for (Stretch here = stretch(index); !out.empty();) {
      const Stretch next = stretch(++index);
      const std::int64_t taken = std::min<std::int64_t>(std::ssize(out), next.first - first);
      (*whole_.*from)(here.first_in_whole + first - here.first, out.first(taken));
      out = out.subspan(taken);
      first += taken;
      here = next;
    }
  }

  std::shared_ptr<const IdSource> whole_;
  ScratchArray stretches_;
  std::int64_t size_;
};

/// The stretches that `choose` lists. `question` must name all that decides them.
SurveyedIds select_stretches(const SurveyedIds& whole, std::string_view question, const DataOptions& options,
                             const std::string& origin, const std::function<void(StretchList&)>& choose) {
  Findings found = whole.once(fmt::format("{} {}", question, checks_of(options)), [&] {
    StretchList list;
    choose(list);
    const ScratchArray stretches = std::move(list).finish();
    return Findings{stretches, {survey_ids(SelectedIds(whole.ids, stretches), options, origin).text(0)}};
  });
  return {std::make_shared<SelectedIds>(whole.ids, std::move(found.values)),
          IdSurvey::parse(found.notes.at(0), 0).value(), whole.store};
}

/// Whether to hold out whole documents. A few long texts, or one that dwarfs the others, would miss the share by far.
bool splits_by_documents(const IdSurvey& survey, std::int64_t size, double share) {
  const auto documents = static_cast<double>(survey.documents), tokens = static_cast<double>(size);
  return survey.examples > 0 ||
         (survey.documents > 1 && share * documents >= 0.5 &&
          static_cast<double>(survey.longest_document) <= std::max(share * tokens, 4 * tokens / documents));
}

}  // namespace

SurveyedIds without_long_examples(const SurveyedIds& whole, std::int64_t size, const DataOptions& options,
                                  const std::string& origin) {
  return select_stretches(whole, fmt::format("fitting {}", size), options, origin, [&](StretchList& fitting) {
    for_each_document(*whole.ids, [&](const Document& document) {
      if (!document.is_supervised || document.size <= size) fitting.add(document.first, document.size);
    });
  });
}

std::optional<SplitIds> hold_out(const SurveyedIds& whole, double share, const DataOptions& options,
                                 const std::string& origin) {
  const IdSource& ids = *whole.ids;
  const auto share_of = [&](std::int64_t count, std::int64_t least) {
    return std::clamp<std::int64_t>(std::llround(share * static_cast<double>(count)), least, count - least);
  };
  const std::optional<std::int64_t> row = ids.row_size();
  const bool takes_end = !row && !splits_by_documents(whole.survey, ids.size(), share);
  const std::int64_t count = row ? ids.size() / *row : whole.survey.documents;
  if (takes_end ? ids.size() < 4 : count < 2) return std::nullopt;

  const auto side = [&](bool is_held_out) {
    const std::string question = fmt::format("share {} {} {}", share, is_held_out, row.value_or(0));
    return select_stretches(whole, question, options, is_held_out ? "the held-out share of " + origin : origin,
                            [&](StretchList& list) {
                              if (takes_end) {
                                const std::int64_t end = share_of(ids.size(), 2);  // An input and its target.
                                return is_held_out ? list.add(ids.size() - end, end) : list.add(0, ids.size() - end);
                              }
                              std::int64_t index = 0;
                              const auto assign = [&, wanted = share_of(count, 1)](const Document& document) {
                                if ((shuffled(index++, count, 0) < wanted) == is_held_out)
                                  list.add(document.first, document.size);
                              };
                              if (!row) for_each_document(ids, assign);
                              while (row && index < count) assign({index * *row, *row});
                            });
  };
  return SplitIds{side(false), side(true)};
}

}  // namespace tessera::detail
