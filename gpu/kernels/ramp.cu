// Element i of OUT is start + i * step: in integers when IS_INTEGER, else rounded twice as on the
// CPU.
KERNEL(ts_gpu_ramp) {
    const int64 i = thread_index();
    if (i < p.size && IS_INTEGER)
        ((OUT *)p.out)[i] = convert<OUT>((int64)(p.start + i * p.step));
    else if (i < p.size)
        ((OUT *)p.out)[i] = convert<OUT>(__longlong_as_double(p.start) +
                                         __dmul_rn(i, __longlong_as_double(p.step)));
}
