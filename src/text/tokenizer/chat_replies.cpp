#include "text/tokenizer/chat_replies.hpp"

#include <algorithm>
#include <utility>

namespace tessera::detail {
namespace {

/// How much of the opening the text starts with. Tags that merely begin alike, as `<think>` and `<tool_call>`, share
/// nothing.
std::size_t common_prefix(std::string_view text, std::string_view opening) {
  const std::string_view shared(opening.begin(), std::ranges::mismatch(text, opening).in2);
  const std::size_t tag = shared.find_last_of("<>");
  return shared.size() < opening.size() && tag != std::string_view::npos && shared[tag] == '<' ? tag : shared.size();
}

}  // namespace

ChatReplies::ChatReplies(const jinja::Text& text, const ChatInput& input, const ChatTokens& tokens, ReplyEnds ends,
                         Openings openings)
    : text_(text),
      input_(input),
      tokens_(tokens),
      ends_(std::move(ends)),
      openings_(std::move(openings)),
      added_(tokens.added_tokens(text.view())),
      traces_(input.turns().size()) {
  std::int32_t latest_reply = -1;
  for (std::size_t run = 0; run < text.runs().size(); ++run) {
    const jinja::Origin& origin = text.runs()[run].origin;
    if (origin.turn >= 0) traces_[origin.turn].turn.push_back(run);
    if (origin.message >= 0 && input.parts()[origin.part].kind > ChatPart::Kind::label) {
      Trace& trace = traces_[origin.message];
      std::optional<Span>& span = origin.turn == origin.message ? trace.inside : trace.outside;
      span = {span ? span->start : run, run};
    }
    // Marks may reach into the next turn, for a token that both ends a reply and opens that turn.
    for (const std::int32_t message : {origin.message, origin.turn}) {
      if (message >= 0 && input.turns()[message].role == "assistant") latest_reply = message;
    }
    if (!origin.generated || !in_loss(latest_reply)) continue;
    marked_runs_.push_back(run);
    traces_[latest_reply].is_marked |= origin.message == latest_reply || origin.turn == latest_reply;
  }
}

bool ChatReplies::is_of_template(const jinja::Origin& origin) const {
  return origin.part < 0 || input_.parts()[origin.part].kind == ChatPart::Kind::role;
}

bool ChatReplies::is_blank(std::size_t start, std::size_t end) const {
  return start >= end || jinja::without_leading_space(text_.view().substr(start, end - start)).empty();
}

std::vector<TokenSpan>::const_iterator ChatReplies::token_after(std::size_t offset) const {
  return std::ranges::partition_point(added_, [&](const TokenSpan& token) { return token.end <= offset; });
}

// The opening may start with the end of the turn before, so it is looked for from each of its tokens and lines on.
std::optional<ChatReplies::Match> ChatReplies::match(Span head, std::string_view opening) const {
  std::set<std::size_t> cuts{0, opening.size()}, starts;
  for (const TokenSpan& token : tokens_.added_tokens(opening)) {
    cuts.insert(token.start);
    starts.insert(token.end);
  }
  for (std::size_t at = opening.find('\n'); at != std::string_view::npos; at = opening.find('\n', at + 1))
    cuts.insert(at + 1);
  starts.insert(cuts.begin(), cuts.end());
  starts.erase(opening.size());
  const std::string_view text = text_.view().substr(head.start, head.end - head.start);
  for (const std::size_t start : starts) {
    const std::string_view rest = opening.substr(start);
    const std::string_view lead = jinja::without_trailing_space(rest.substr(0, *cuts.upper_bound(start) - start));
    if (lead.empty()) continue;
    std::size_t longest = 0, end = 0;
    for (std::size_t at = jinja::find_text(text, lead); at != std::string_view::npos && longest < rest.size();
         at = jinja::find_text(text, lead, at + lead.size())) {
      const std::size_t length = common_prefix(text.substr(at), rest);
      if (length > longest) end = at + (longest = length);
    }
    if (longest > 0) return Match{head.start + end, longest == rest.size()};
  }
  return std::nullopt;
}

std::size_t ChatReplies::start_in(Span head, std::size_t turn_start, std::size_t message) const {
  const std::vector<std::string> openings = openings_(message);
  const auto precedes = [&](const std::string& opening) {
    if (jinja::without_leading_space(opening).empty() || !text_.view().substr(0, turn_start).ends_with(opening))
      return false;
    const auto* const runs = text_.runs().data();
    return std::all_of(runs + text_.run_at(turn_start - opening.size()), runs + text_.run_at(turn_start),
                       [&](const jinja::Text::Run& run) { return is_of_template(run.origin); });
  };
  // Some templates write the opening in the previous turn, unless that is an empty reply, whose opening is its own.
  const std::int32_t before = turn_start > 0 ? text_.origin_at(turn_start - 1).turn : -1;
  const bool follows_other = before >= 0 && input_.turns()[before].role != "assistant";
  if (follows_other && turn_start == head.start && std::ranges::any_of(openings, precedes)) return turn_start;
  std::optional<std::size_t> start;
  for (const std::string& opening : openings) {
    const std::optional<Match> found = match(head, opening);
    if (!found || (start && !found->is_whole)) continue;
    start = std::max(start.value_or(0), found->end);
    if (found->is_whole) break;
  }
  const std::string_view own = text_.view().substr(turn_start, head.end - turn_start);
  if (!start) {
    std::size_t shared = 0;
    for (const std::string& opening : openings) shared = std::max(shared, common_prefix(own, opening));
    start = turn_start + (openings[0].empty() ? 0 : shared);
  }
  if (*start == text_.size()) return *start;
  const auto token = token_after(*start);
  return std::min(token != added_.end() ? token->start : *start, character_start(text_.view(), *start));
}

std::optional<ChatReplies::Reply> ChatReplies::find(std::size_t message) const {
  const std::vector<jinja::Text::Run>& runs = text_.runs();
  const Trace& trace = traces_[message];
  const auto index = static_cast<std::int32_t>(message);
  const std::optional<Span> own = trace.inside ? trace.inside : trace.outside;
  const bool has_turn = trace.inside || !own;
  if (!own && trace.turn.empty()) return std::nullopt;
  // An empty reply has only its turn, and other loops over the messages may have written white space for it.
  std::size_t place = own ? 0 : trace.turn.back();
  for (const std::size_t run : trace.turn) {
    if (!own && !is_blank(runs[run].start, runs[run].end)) place = run;
  }
  const auto is_beside = [&](std::size_t run) {
    return is_of_template(runs[run].origin) || runs[run].origin.message == index;
  };
  std::size_t first = own ? own->start : place, last = own ? own->end : place;
  while (last + 1 < runs.size() && (has_turn ? runs[last + 1].origin.turn == index : is_beside(last + 1))) ++last;
  while (has_turn && first > 0 && runs[first - 1].origin.turn == index && is_beside(first - 1)) --first;
  const std::size_t turn_start = runs[first].start;
  while (first > 0 && (!has_turn || runs[first - 1].origin.turn < 0) && is_beside(first - 1)) --first;

  const std::size_t head_end = own ? runs[own->start].start : runs[last].end;
  const std::size_t start = start_in({runs[first].start, head_end}, turn_start, message);
  return Reply{{start, head_end}, own ? runs[own->end].end : start, runs[last].end, has_turn};
}

std::size_t ChatReplies::end_of(const Reply& reply) const {
  const auto ends = [&](const TokenSpan& token) { return std::ranges::count(ends_.ids, token.id) > 0; };
  const auto first = token_after(reply.text_end), beyond = token_after(reply.turn_end);
  if (const auto end = std::find_if(first, beyond, ends); end != beyond) {
    // Further special tokens count if the turn ends with them. Otherwise they open the next.
    auto last = end;
    while (last + 1 != beyond && last[1].special && is_blank(last->end, last[1].start)) ++last;
    return reply.has_turn && is_blank(last->end, reply.turn_end) ? last->end : end->end;
  }
  if (!reply.has_turn) return reply.text_end;
  if (first != beyond && beyond[-1].special && is_blank(beyond[-1].end, reply.turn_end)) return beyond[-1].end;
  if (ends_.come_late && beyond != added_.end() && ends(*beyond) && is_blank(reply.turn_end, beyond->start))
    return beyond->end;
  return reply.turn_end;
}

std::optional<ChatReplies::Span> ChatReplies::preamble(std::size_t message) const {
  const std::optional<Reply> reply = find(message);
  return reply ? std::optional(reply->preamble) : std::nullopt;
}

std::vector<ByteScore> ChatReplies::scores() const {
  const std::vector<jinja::Text::Run>& runs = text_.runs();
  std::vector<ByteScore> scores(text_.size());
  const auto mark = [&](std::size_t start, std::size_t end, ByteScore score = ByteScore::scored) {
    if (start < end) std::fill(scores.data() + start, scores.data() + end, score);
  };
  for (const std::size_t run : marked_runs_) mark(runs[run].start, runs[run].end);
  for (std::size_t message = 0; message < traces_.size(); ++message) {
    if (!input_.turns()[message].in_loss || traces_[message].is_marked) continue;
    const std::optional<Reply> reply = find(message);
    if (!reply) continue;
    mark(reply->preamble.start, std::min(reply->preamble.end, reply->text_end));
    mark(reply->text_end, end_of(*reply));
    if (!reply->has_turn) mark(reply->preamble.end, reply->text_end);
    // Between a reply's texts there may be other turns, such as the result of its call.
    for (const std::size_t run : traces_[message].turn) {
      if (runs[run].start >= reply->preamble.end && runs[run].end <= reply->text_end)
        mark(runs[run].start, runs[run].end);
    }
  }
  // This comes last, so that no template can put text that is not trained on into the loss.
  for (const auto& [start, end, origin] : runs) {
    if (!is_of_template(origin) && !in_loss(origin.message)) mark(start, end, ByteScore::never);
  }
  return scores;
}

}  // namespace tessera::detail
