"""Runs one small kernel on the driver in force, through ctypes: planted.py SOURCE [MISTAKE]

The kernel gets a pointer to 64 floats and runs on 64 threads. This prints the driver's last result
and the floats.
"""

import ctypes
import sys
from ctypes import byref, c_size_t, c_uint64, c_void_p

source, mistake = sys.argv[1], "".join(sys.argv[2:])
cuda = ctypes.CDLL("libcuda.so.1")
COUNT = 64


def check(result):
    if result:
        print(result)
        sys.exit(0)


def compile_to_ptx(body):
    nvrtc, program, size = ctypes.CDLL("libnvrtc.so"), c_void_p(), c_size_t()
    text = f'extern "C" __global__ void kernel(float *x) {{ int i = threadIdx.x; {body} }}'
    nvrtc.nvrtcCreateProgram(byref(program), text.encode(), b"planted.cu", 0, None, None)
    assert nvrtc.nvrtcCompileProgram(program, 0, None) == 0
    nvrtc.nvrtcGetPTXSize(program, byref(size))
    ptx = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetPTX(program, ptx)
    return ptx


context, stream, module, kernel, pinned, x = (c_void_p() for _ in range(6))
check(cuda.cuInit(0))
check(cuda.cuDevicePrimaryCtxRetain(byref(context), 0))
if mistake != "no context":
    check(cuda.cuCtxSetCurrent(context))
check(cuda.cuStreamCreate(byref(stream), 1))
check(cuda.cuMemHostAlloc(byref(pinned), c_size_t(4 * COUNT), 0))
check(cuda.cuModuleLoadData(byref(module), compile_to_ptx(source)))
check(cuda.cuModuleGetFunction(byref(kernel), module, b"kernel"))

elsewhere = c_void_p()
if mistake == "another device":
    check(cuda.cuDevicePrimaryCtxRetain(byref(elsewhere), 1))
    check(cuda.cuCtxSetCurrent(elsewhere))
check(cuda.cuMemAlloc_v2(byref(x), c_size_t(4 * COUNT)))
check(cuda.cuCtxSetCurrent(context))
if mistake == "host read":
    ctypes.string_at(x, 4)

host = (ctypes.c_float * COUNT)()
argument = c_uint64(ctypes.addressof(host) if mistake == "host pointer" else x.value)
size = c_size_t(4 if mistake == "short arguments" else 8)
packed = (c_void_p * 5)(1, ctypes.addressof(argument), 2, ctypes.addressof(size), 0)
check(cuda.cuLaunchKernel(kernel, 1, 1, 1, COUNT, 1, 1, 0, stream, None, packed))
check(cuda.cuMemcpyDtoHAsync_v2(pinned, x, c_size_t(4 * COUNT), stream))
if mistake == "early free":
    check(cuda.cuMemFree_v2(x))
if mistake != "no wait":
    check(cuda.cuStreamSynchronize(stream))
print(0, *(ctypes.c_float * COUNT).from_address(pinned.value))
