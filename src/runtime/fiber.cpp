#include "runtime/fiber.hpp"

#include <sys/mman.h>
#include <ucontext.h>

#include <array>
#include <bit>
#include <cstddef>
#include <exception>
#include <new>
#include <utility>

#include "tessera/runtime/error.hpp"

// Sanitizers must be told when the stack changes. The symbols are weak, and so are null in a program without them.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** fake_stack, const void* bottom, std::size_t size);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* fake_stack, const void** old_bottom, std::size_t* old_size);
}
// NOLINTEND(bugprone-reserved-identifier)

namespace tessera::detail {

struct Fiber::State {
  /// Unwinds a suspended body. It is no `std::exception`, so that handlers for errors let it pass.
  struct Cancelled {};

  /// One of the two stacks, and where to go on in it.
  struct Side {
    ucontext_t context{};
    const void* bottom = nullptr;
    std::size_t size = 0;
  };

  static constexpr std::size_t stack_bytes = std::size_t{8} << 20;  // A thread's. Only touched pages take memory.
  static constexpr std::size_t guard_bytes = std::size_t{64} << 10;

  struct Unmap {
    void operator()(void* memory) const { munmap(memory, guard_bytes + stack_bytes); }
  };

  std::function<void()> body;
  std::unique_ptr<void, Unmap> mapping;
  Side own, caller;
  std::exception_ptr failure;
  bool started = false, done = false, cancelled = false;

  static void switch_stack(Side& from, Side& to, bool for_good = false) {
    void* fake_stack = nullptr;
    if (__sanitizer_start_switch_fiber != nullptr)
      __sanitizer_start_switch_fiber(for_good ? nullptr : &fake_stack, to.bottom, to.size);
    swapcontext(&from.context, &to.context);
    arrive(fake_stack, to);
  }

  static void arrive(void* fake_stack, Side& left) {
    if (__sanitizer_finish_switch_fiber != nullptr)
      __sanitizer_finish_switch_fiber(fake_stack, &left.bottom, &left.size);
  }

  /// `makecontext` passes only ints, so the state's address comes in two halves.
  static void enter(int first_half, int second_half) {
    State& state = *std::bit_cast<State*>(std::array{first_half, second_half});
    arrive(nullptr, state.caller);
    try {
      state.body();
    } catch (...) {
      state.failure = std::current_exception();
    }
    state.done = true;
    switch_stack(state.own, state.caller, /*for_good=*/true);
  }
};

Fiber::Fiber(std::function<void()> body) : state_(std::make_unique<State>()) {
  state_->body = std::move(body);
  void* const memory = mmap(nullptr, State::guard_bytes + State::stack_bytes, PROT_NONE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  state_->mapping.reset(memory);
  std::byte* const stack = static_cast<std::byte*>(memory) + State::guard_bytes;
  if (mprotect(stack, State::stack_bytes, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();

  State::Side& own = state_->own;
  if (getcontext(&own.context) != 0) throw Error("this system cannot switch stacks, which the batch split needs");
  own.bottom = own.context.uc_stack.ss_sp = stack;
  own.size = own.context.uc_stack.ss_size = State::stack_bytes;
  const auto halves = std::bit_cast<std::array<int, 2>>(state_.get());
  makecontext(&own.context, reinterpret_cast<void (*)()>(&State::enter), 2, halves[0], halves[1]);
}

Fiber::~Fiber() {
  state_->cancelled = true;
  while (state_->started && !state_->done) State::switch_stack(state_->caller, state_->own);
}

bool Fiber::done() const { return state_->done; }

void Fiber::resume() {
  state_->started = true;
  State::switch_stack(state_->caller, state_->own);
  if (state_->failure) std::rethrow_exception(std::exchange(state_->failure, nullptr));
}

void Fiber::suspend() {
  State::switch_stack(state_->own, state_->caller);
  if (state_->cancelled) throw State::Cancelled();
}

}  // namespace tessera::detail
