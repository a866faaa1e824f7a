// Where each value would go among sorted ones.
#include "gpu/kernels/key.cuh"

KERNEL(ts_gpu_search) {
    const int64 item = thread_index();
    if (item >= p.size)
        return;
    const KEY wanted = key_of(((const IN *)p.values)[item]);
    int64 low = 0;
    ROLLED for (int64 left = p.length; left > 0; left /= 2) {
        const KEY middle = key_of(((const IN *)p.sorted)[low + left / 2]);
        low += (p.right ? middle <= wanted : middle < wanted) ? left - left / 2 : 0;
    }
    p.out[item] = low;
}
