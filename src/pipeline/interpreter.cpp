// Runs one stage's chunks: by a schedule, or in order.

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "comm/stage_messages.hpp"
#include "parameter/gradient_sums.hpp"
#include "parameter/parameter_state.hpp"
#include "pipeline/observer.hpp"
#include "pipeline/passes.hpp"
#include "runtime/scoped_value.hpp"
#include "tensor/tape.hpp"
#include "tessera/pipeline/chunks.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/tensor/gradient.hpp"

namespace tessera::detail {
namespace {

void enter_pipeline(Rank& rank) {
  if (rank.tape().pipeline_routine >= 0) {
    throw InputError(
        "a model that is cut into pipeline stages was called by one stage alone, as an objective is. Build it with "
        "PipelineOptions::last_stage_only.");
  }
  rank.tape().stages_differ = rank.mesh().stages() > 1;
}

StageLoss or_zero(Rank& rank, const std::optional<StageLoss>& loss) {
  return loss ? *loss : StageLoss(trusted, full(Form{&rank}, DType::float32, 0));
}

class Interpreter {
 public:
  Interpreter(Rank& rank, const PipelineSchedule& schedule, const ChunkWork& work)
      : rank_(rank), schedule_(schedule), work_(work), first_pass_(rank.tape().backward_passes), results_(schedule) {}

  StageLoss run() {
    for (const PipelineAction& action : schedule_.actions[rank_.stage()]) {
      if (action.kind == ActionKind::compute) {
        compute(action);
      } else if (action.kind == ActionKind::send) {
        const int peer = stage_of(schedule_, taker_of(schedule_, action).value());
        for (const Value& x : take_result(action)) send_to_stage(rank_, x.local(), peer);
      } else {
        start_receiving(action);
      }
    }
    rank_.tape().backward_passes = first_pass_ + schedule_.microbatches;
    return or_zero(rank_, loss_);
  }

 private:
  /// What a forward pass leaves for its backward pass. Outputs have been sent, so only their records stay.
  struct Held {
    std::vector<std::shared_ptr<Node>> inputs, roots;
    std::optional<Form> loss{};  ///< Of the last root, if that is a loss.
  };

  std::vector<Form> result_forms(const PipelineAction& action) const {
    std::vector<Form> forms = work_.boundary(action.microbatch);
    for (Form& form : forms) form.layout = action.pass == Direction::forward ? form.layout : form.layout.gradient();
    return forms;
  }

  void start_receiving(const PipelineAction& action) {
    for (const Form& form : result_forms(action)) {
      const Transfer arriving = receive_from_stage(rank_, work_.dtype, form.box().extents, stage_of(schedule_, action));
      results_[action].push_back(Value::lazy(form, work_.dtype, [own = arriving]() mutable { return own.wait(); }));
    }
  }

  std::vector<Value> take_result(const PipelineAction& action) {
    std::vector<Value> values = std::exchange(results_[action], {});
    for (Value& x : values) x = Value(x.form(), x.local());
    return values;
  }

  void compute(const PipelineAction& action) {
    const auto giver = giver_of(schedule_, action);
    std::vector<Value> inputs = giver ? take_result(*giver) : std::vector<Value>();
    // Stochastic rounding and the count of a parameter's uses then see what plain accumulation would show them.
    Tape& tape = rank_.tape();
    tape.backward_passes = first_pass_ + action.microbatch;
    const ScopedValue routine(tape.pipeline_routine, 2 * action.chunk + static_cast<int>(action.pass));
    const double start = Timeline::now();
    const auto really = [&] {
      action.pass == Direction::forward ? run_forward(action, std::move(inputs))
                                        : run_backward(action, std::move(inputs));
    };
    const auto pretend = [&] {
      inputs.clear();
      if (!taker_of(schedule_, action)) return;
      for (const Form& form : result_forms(action)) results_[action].emplace_back(form, form.empty(work_.dtype));
    };
    tape.pipeline_observer != nullptr ? tape.pipeline_observer->run(action, repeats(action), really, pretend)
                                      : really();
    if (const auto& timeline = rank_.device().timeline())
      timeline->spans.push_back({Timeline::Track::schedule, to_string(action), start, Timeline::now()});
  }

  bool repeats(const PipelineAction& action) const {
    if (action.pass == Direction::backward) return !held_.contains({action.chunk, action.microbatch});
    return action.microbatch > 1 && action.microbatch + 1 < schedule_.microbatches &&
           std::ranges::equal(work_.boundary(action.microbatch), work_.boundary(1), {}, &Form::shape, &Form::shape);
  }

  void run_forward(const PipelineAction& action, std::vector<Value> inputs) {
    Held& held = held_[{action.chunk, action.microbatch}];
    for (Value& x : inputs) {
      if (action.chunk > work_.first_trained_chunk) x = track(x);
      held.inputs.push_back(x.node());
    }
    const ChunkResult result = work_.run(action.chunk, action.microbatch, inputs);
    for (const Value& y : result.outputs) held.roots.push_back(y.node());
    for (const Value& y : result.outputs) results_[action].push_back(y.detached());
    if (!result.loss) return;
    held.roots.push_back(result.loss->untyped().node());
    held.loss = result.loss->untyped().form().in(result.loss->layout().gradient());
    add_term(loss_, detach(*result.loss));
  }

  void run_backward(const PipelineAction& action, std::vector<Value> seeds) {
    const Held held = std::move(held_.extract({action.chunk, action.microbatch}).mapped());
    if (held.loss) seeds.push_back(full(*held.loss, DType::float32, 1));
    const auto root =
        make_node(rank_, Layout(), DType::float32, [own = std::move(seeds)](const Value& /*one*/, const Inputs& to) {
          for (std::size_t i = 0; i < own.size(); ++i) to.give(i, own[i]);
        });
    root->inputs = held.roots;
    // Another stage waits for any other chunk, so those leave their sums over the replicas until the schedule ends.
    const bool is_last = action.chunk == 0 && ++finished_ == schedule_.microbatches;
    const ScopedValue last(GradientSums::of(rank_).in_last_pass, is_last);
    const GradientMap gradients = backward(full(Form{&rank_}, DType::float32, 0).with_node(root), nullptr);
    const std::vector<Form> forms = result_forms(action);
    for (std::size_t i = 0; i < held.inputs.size(); ++i) {
      const auto found = gradients.find(held.inputs[i]);
      results_[action].push_back(found != gradients.end() ? found->second : full(forms[i], work_.dtype, 0));
    }
  }

  Rank& rank_;
  const PipelineSchedule& schedule_;
  const ChunkWork& work_;
  std::uint64_t first_pass_;
  ByPass<std::vector<Value>> results_;
  std::map<std::pair<int, int>, Held> held_;  // By chunk and microbatch.
  int finished_ = 0;                          // Microbatches that have come all the way back.
  std::optional<StageLoss> loss_;
};

}  // namespace

StageLoss run_schedule(Rank& rank, const PipelineSchedule& schedule, const ChunkWork& work) {
  if (std::ssize(schedule.actions) != rank.mesh().stages()) {
    throw InputError(fmt::format("pipeline schedule: it has {} stages, and the mesh {} has {}", schedule.actions.size(),
                                 to_string(rank.mesh()), rank.mesh().stages()));
  }
  if (!rank.tape().recording) throw InputError("pipeline schedule: its backward passes cannot run under NoGradients");
  check_schedule(schedule);
  enter_pipeline(rank);
  ParameterState::refresh_together(rank);  // At their first use, the stages would do that one after another.
  PipelineObserver* const observer = rank.tape().pipeline_observer;
  if (observer != nullptr) observer->begin(schedule);
  StageLoss loss = Interpreter(rank, schedule, work).run();
  if (observer != nullptr) observer->end();
  return loss;
}

StageLoss run_in_order(Rank& rank, int chunks, const ChunkWork& work) {
  enter_pipeline(rank);
  const int stages = rank.mesh().stages();
  std::optional<StageLoss> total;
  for (int chunk = rank.stage(); chunk < chunks; chunk += stages) {
    std::vector<Value> inputs;
    for (const Form& form : chunk > 0 ? work.boundary(0) : std::vector<Form>())
      inputs.push_back(receive_recorded(form, work.dtype, (chunk - 1) % stages));
    const ScopedValue routine(rank.tape().pipeline_routine, 2 * chunk);
    const ChunkResult result = work.run(chunk, 0, inputs);
    if (result.loss) add_term(total, *result.loss);
    for (const Value& y : result.outputs) add_term(total, send_recorded(y, (chunk + 1) % stages));
  }
  return or_zero(rank, total);
}

}  // namespace tessera::detail
