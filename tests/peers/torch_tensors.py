"""Passes PyTorch's tensors to the kernels through DLPack, and compares the results with PyTorch's.

Usage: cmake --build build --target torch-tensors && torch_tensors.py build/tests/raw/libtorch-tensors.so

It uses versioned tensors if the build found a dlpack.h of release 1.0 or later.
"""

import ctypes
import sys
import weakref

import torch

API = ctypes.pythonapi
API.PyCapsule_GetPointer.restype = ctypes.c_void_p
API.PyCapsule_GetPointer.argtypes = API.PyCapsule_SetName.argtypes = [ctypes.py_object, ctypes.c_char_p]
API.PyCapsule_New.restype = ctypes.py_object
API.PyCapsule_New.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p]


class Kernels:
    def __init__(self, path: str) -> None:
        self.library = ctypes.PyDLL(path)
        self.library.is_versioned.restype = ctypes.c_bool
        self.library.live_bytes.restype = ctypes.c_int64
        self.versioned = self.library.is_versioned()
        self.name = b"dltensor_versioned" if self.versioned else b"dltensor"
        self.used_name = b"used_" + self.name

    def hand_over(self, tensor: torch.Tensor) -> ctypes.c_void_p:
        capsule = tensor.__dlpack__(max_version=(1, 0) if self.versioned else None)
        pointer = API.PyCapsule_GetPointer(capsule, self.name)
        API.PyCapsule_SetName(capsule, self.used_name)
        return ctypes.c_void_p(pointer)

    def take_over(self, pointer: ctypes.c_void_p) -> torch.Tensor:
        return torch.from_dlpack(API.PyCapsule_New(pointer, self.name, None))

    def call(self, name: str, *arguments: object) -> None:
        function = getattr(self.library, name)
        function.restype = ctypes.c_char_p
        if message := function(*(self.hand_over(a) if isinstance(a, torch.Tensor) else a for a in arguments)):
            raise ValueError(message.decode())


def scaled(codes: torch.Tensor, scales: torch.Tensor, height: int) -> torch.Tensor:
    return codes.double() * scales.double().repeat_interleave(height, -2).repeat_interleave(128, -1)


def report(name: str, result: torch.Tensor, expected: torch.Tensor, limit: float) -> None:
    error = float((result.double() - expected.double()).abs().max() / expected.double().abs().max())
    print(f"{name}: off by {error:.1e} of the largest value")
    assert error <= limit


def main() -> None:
    kernels = Kernels(sys.argv[1])
    print(f"PyTorch {torch.__version__}, {kernels.name.decode()}")
    torch.manual_seed(0)

    # Slices of wider tensors, and column-major scales.
    x, x_scales, pointer = torch.randn(70, 400)[3:, 5:389], torch.empty(3, 67).T, ctypes.c_void_p()
    kernels.call("quantize_tiles", x, x_scales, ctypes.byref(pointer))
    codes = kernels.take_over(pointer)
    assert codes.dtype == torch.float8_e4m3fn
    report("scales", x_scales, x.abs().unflatten(1, (3, 128)).amax(2) / 448, 0)
    report("codes", codes, (x / x_scales.repeat_interleave(128, 1)).to(codes.dtype), 0)

    w, w_scales = torch.randn(3, 256, 384).to(torch.float8_e5m2), torch.rand(3, 2, 3)
    wide_x, wide_w = scaled(codes, x_scales, 1), scaled(w, w_scales, 128)
    out = torch.empty(67, 300)[:, 7:263]
    kernels.call("linear", codes, x_scales, w[1], w_scales[1], out, None)
    report("gemm", out, wide_x @ wide_w[1].T, 1e-6)

    sizes, out = [30, 0, 37], torch.empty(67, 256, dtype=torch.bfloat16)
    kernels.call("linear", codes, x_scales, w, w_scales, out, torch.tensor(sizes, dtype=torch.int32))
    report("grouped_gemm", out, torch.cat([a @ b.T for a, b in zip(wide_x.split(sizes), wide_w, strict=True)]), 2**-8)

    choices, rows = torch.rand(67, 8).topk(2).indices, torch.empty(134, 384, dtype=codes.dtype)
    kernels.call("sort_by_expert", codes, choices.int(), rows, 8)
    report("dispatch", rows, codes.float()[choices.flatten().argsort(stable=True) // 2], 0)
    try:
        kernels.call("sort_by_expert", codes, choices, rows, 8)
        raise AssertionError("int64 was taken")
    except ValueError as error:
        print(error)

    # Each side's deleter has run once its last user is gone.
    storage = weakref.ref(choices.untyped_storage())
    assert kernels.library.live_bytes() == codes.numel()
    del codes, choices
    assert kernels.library.live_bytes() == 0
    assert storage() is None
    print("all memory was handed back")


if __name__ == "__main__":
    main()
