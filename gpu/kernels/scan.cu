// Running totals. TEAM threads, one or a warp, go along each part of a lane.
#include "gpu/kernels/fold.cuh"

// The total of this member's value and those before it.
inline T scan_team(T value, int member) {
    UNROLL for (int distance = 1; distance < TEAM; distance *= 2) {
        const T before = from_lane(value, max(member - distance, 0));
        value = member >= distance ? merge(before, value) : value;
    }
    return value;
}

inline T from_last(T value) {
    return TEAM > 1 ? from_lane(value, TEAM - 1) : value;
}

KERNEL(ts_gpu_scan) {
    const int member = threadIdx.x % TEAM;
    const int64 task = thread_index() / TEAM, inner = task % p.inner,
                part = task / p.inner % p.parts, outer = task / p.inner / p.parts;
    if (outer >= p.outer)
        return;
    T *totals = (T *)p.totals + outer * p.parts * p.inner + inner, running = identity();
    if (p.out && p.parts > 1) {
        ROLLED for (int64 i = member; i < part; i += TEAM) running =
            merge(running, totals[i * p.inner]);
        running = from_last(scan_team(running, member));
    }
    const int64 end = min((part + 1) * p.part_length, p.length);
    ROLLED for (int64 first = part * p.part_length; first < end; first += TEAM) {
        const bool exists = first + member < end;
        const int64 at = (outer * p.length + first + member) * p.inner + inner;
        running =
            merge(running, scan_team(exists ? term(((const IN *)p.in)[at]) : identity(), member));
        if (exists && p.out)
            ((OUT *)p.out)[at] = convert<OUT>(running);
        running = from_last(running);
    }
    if (!p.out && member == 0)
        totals[part * p.inner] = running;
}
