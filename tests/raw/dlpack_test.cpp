// DLPack in and out. Debian's header is of release 0.6, and conda-forge's, with which the sanitizers build, of 1.x.

#include "tessera/dlpack.hpp"

#include <array>
#include <vector>

#include "support/catch.hpp"
#include "support/devices.hpp"
#include "tessera/raw.hpp"

namespace tessera::test {
namespace {

/// Columns 1 and 2 of a producer's matrix of 2 x 4, which counts the calls of its deleter.
template <class Managed>
struct Produced {
  std::array<float, 8> elements{0, 1, 2, 3, 4, 5, 6, 7};
  std::array<std::int64_t, 2> shape{2, 2}, strides{4, 1};
  int deletions = 0;
  Managed managed{
      .dl_tensor = {elements.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), strides.data(), sizeof(float)}};

  Produced() {
    managed.manager_ctx = this;
    managed.deleter = [](Managed* self) { ++static_cast<Produced*>(self->manager_ctx)->deletions; };
  }
};

TEST_CASE("A DLPack tensor is multiplied where it lies, and deleted with its last user") {
  Produced<DLManagedTensor> a, out;
  DLManagedTensor* passed_on = nullptr;
  {
    const raw::ImportedTensor input = raw::from_dlpack(&a.managed), output = raw::from_dlpack(&out.managed);
    raw::gemm(*make_cpu_device(1), input.input(), input.input().transposed(), output.output());
    passed_on = raw::to_dlpack(output.output(), output.owner());
  }
  CHECK(out.elements == std::array<float, 8>{0, 5, 17, 3, 4, 17, 61, 7});
  CHECK((a.deletions == 1 && out.deletions == 0));
  CHECK(raw::from_dlpack(passed_on).input().data == &out.elements[1]);
  CHECK(out.deletions == 1);

  a.managed.deleter = nullptr;
  a.managed.dl_tensor.strides = nullptr;
  CHECK(raw::from_dlpack(&a.managed).input().strides.empty());
}

TEST_CASE("An exported array outlives its handle, and says where it is") {
  const auto device = make_device(1);
  const std::int64_t before = device->usage().live_bytes;
  const auto [dtype, code, bits] = GENERATE(table<DType, int, int>({{DType::float32, 2, 32},
                                                                    {DType::float16, 2, 16},
                                                                    {DType::bfloat16, 4, 16},
                                                                    {DType::e4m3, 10, 8},
                                                                    {DType::e5m2, 12, 8},
                                                                    {DType::int32, 0, 32},
                                                                    {DType::int8, 0, 8}}));
  DLManagedTensor* exported = raw::to_dlpack(*device, device->empty(dtype, {3, 5}));
  const DLTensor& tensor = exported->dl_tensor;
  CHECK((tensor.dtype.code == code && tensor.dtype.bits == bits && tensor.dtype.lanes == 1));
  CHECK(tensor.device.device_type == (device_kind() == DeviceKind::cuda ? kDLCUDA : kDLCPU));
  const raw::Buffer again = raw::from_dlpack(tensor);
  CHECK((again.dtype == dtype && again.shape == Dims{3, 5} && again.strides == Dims{5, 1}));
  CHECK(again.location == raw::Location{device_kind(), 0});
  CHECK(device->usage().live_bytes == before + 15 * size_of(dtype));
  exported->deleter(exported);
  CHECK(device->usage().live_bytes == before);
}

TEST_CASE("What DLPack can say and tessera cannot use is refused, and still deleted") {
  Produced<DLManagedTensor> produced;
  DLTensor& tensor = produced.managed.dl_tensor;
  CHECK_THROWS_WITH(raw::from_dlpack(tensor, DType::e4m3), says("holds float32, not bytes to read as e4m3"));
  tensor.dtype = {kDLUInt, 8, 1};
  CHECK(raw::from_dlpack(tensor, DType::e5m2).dtype == DType::e5m2);
  CHECK_THROWS_WITH(raw::from_dlpack(tensor, DType::float32), says("bytes_as must be"));
  CHECK_THROWS_WITH(raw::from_dlpack(&produced.managed), says("pass their type as bytes_as"));
  CHECK(produced.deletions == 1);
  for (const DLDataType type : {DLDataType{kDLInt, 64, 1}, DLDataType{kDLFloat, 32, 4}, DLDataType{11, 8, 1}}) {
    tensor.dtype = type;
    CHECK_THROWS_WITH(raw::from_dlpack(tensor), says("is none of float32"));
  }
  tensor.dtype = {kDLFloat, 32, 1};
  tensor.device = {kDLROCM, 0};
  CHECK_THROWS_WITH(raw::from_dlpack(tensor), says("neither CPU nor CUDA"));
  tensor.device = {kDLCUDA, 1};
  const raw::Buffer on_gpu = raw::from_dlpack(tensor);
  CHECK_THROWS_WITH(raw::gemm(*make_cpu_device(1), on_gpu, on_gpu, on_gpu), says("a is on GPU 1"));
  tensor.ndim = 9;
  CHECK_THROWS_WITH(raw::from_dlpack(tensor), says("9 dimensions"));
  CHECK_THROWS_WITH(raw::from_dlpack(static_cast<DLManagedTensor*>(nullptr)), says("null"));
  CHECK_THROWS_WITH(raw::to_dlpack(raw::Buffer{produced.elements.data()}, nullptr), says("set the buffer's location"));
}

#ifdef DLPACK_MAJOR_VERSION

TEST_CASE("Versioned tensors keep their flags, and another major version is only deleted") {
  Produced<DLManagedTensorVersioned> produced;
  produced.managed.version = {DLPACK_MAJOR_VERSION, 0};
  {
    const raw::ImportedTensor imported = raw::from_dlpack(&produced.managed);
    CHECK(raw::from_dlpack(raw::to_dlpack_versioned(imported.output(), imported.owner())).output().strides ==
          Dims{4, 1});
    const raw::ImportedTensor frozen = raw::from_dlpack(raw::to_dlpack_versioned(imported.input(), imported.owner()));
    CHECK(frozen.input().data == &produced.elements[1]);
    CHECK_THROWS_WITH(frozen.output(), says("read-only"));
  }
  CHECK(produced.deletions == 1);
  produced.managed.flags = DLPACK_FLAG_BITMASK_IS_COPIED;
  CHECK_THROWS_WITH(raw::from_dlpack(&produced.managed).output(), says("or a copy"));
  produced.managed.version.major += 1;
  CHECK_THROWS_WITH(raw::from_dlpack(&produced.managed), says("is of DLPack 2"));
  CHECK(produced.deletions == 3);

  const auto device = make_device(1);
  CHECK(raw::from_dlpack(raw::to_dlpack_versioned(*device, device->empty(DType::e4m3, {2}))).output().dtype ==
        DType::e4m3);
#if DLPACK_MINOR_VERSION >= 1
  CHECK((kDLFloat8_e4m3fn == 10 && kDLFloat8_e5m2 == 12));
#endif
}

#endif

}  // namespace
}  // namespace tessera::test
