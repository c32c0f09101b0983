#include <span>

#include "cuda/nccl/rendezvous.hpp"

namespace tessera::detail::cuda {
namespace {

class HostRendezvous final : public Rendezvous {
 public:
  explicit HostRendezvous(Rank& host) : host_(host) {}

  int index() const override { return host_.index(); }

  std::vector<std::string> gather(const std::string& own) override {
    Device& device = host_.device();
    const Axes& all = host_.mesh().active_axes();
    const std::vector size{static_cast<std::int32_t>(own.size())};
    const auto sizes = device.download<std::int32_t>(
        host_.communicator().all_gather(device.upload<std::int32_t>(size, {1}), all).wait());
    const Array bytes = device.empty(DType::int8, {size[0]});
    device.write(std::as_bytes(std::span(own)), bytes);
    const Array joined = host_.communicator().all_gather(bytes, all, {sizes.begin(), sizes.end()}).wait();

    std::vector<std::string> texts;
    for (std::int64_t first = 0; const std::int32_t length : sizes) {
      device.read(joined.flat_part(first, length), std::as_writable_bytes(std::span(texts.emplace_back(length, '\0'))));
      first += length;
    }
    return texts;
  }

  void check() override { host_.communicator().transport().check(); }
  void abort(const std::exception_ptr& failure) override { host_.communicator().transport().abort(failure); }

 private:
  Rank& host_;
};

}  // namespace

std::unique_ptr<Rendezvous> meet_through(Rank& host) { return std::make_unique<HostRendezvous>(host); }

}  // namespace tessera::detail::cuda
