// Kernels that slide a window over ELEMENTs: COLUMNS lays out the input of a convolution for a
// matrix product, DIRECT and DIRECT_BYTES convolve where groups are too thin for that, and the rest
// pool. A thread makes VECTOR neighbours, number `at` among those of its pixel.
#include "gpu/kernels/finish.cuh"
#include "gpu/kernels/window.cuh"

typedef computed<ELEMENT> T;
typedef pack<ELEMENT, VECTOR> vector;

inline int outside_of(const ts_gpu_window &p) {
    if constexpr (sizeof(ELEMENT) == 1)
        return p.outside_at ? widen(*(const ELEMENT *)p.outside_at) : p.outside;
    return 0;
}

#if defined(COLUMNS)
// The result is (pixels, groups, taps, channels of a group).
inline vector result(const ts_gpu_window &p, const origin &o, uint32 at) {
    const uint32 within = split_off(at, p.depth), tap = split_off(at, p.taps);
    bool padded;
    const vector *cell = (const vector *)under(p, o, tap, &padded);
    if (cell)
        return cell[at * p.depth.value + within];
    vector outside;
    UNROLL for (ELEMENT &item : outside.items) item = convert<ELEMENT>((T)outside_of(p));
    return outside;
}

#elif defined(DIRECT)
// The weights are (taps, channels of a group, filters), so that neighbouring threads read
// neighbours. A VECTOR of more than 1 is for groups of one channel and one filter.
inline vector result(const ts_gpu_window &p, const origin &o, uint32 at) {
    uint32 group = at;
    split_off(group, p.group_filters);
    const vector *weights = (const vector *)p.weights + at;
    T totals[VECTOR] = {};
    ROLLED for (uint32 tap = 0; tap < p.taps.value; tap++) {
        bool padded;
        const vector *cell = (const vector *)under(p, o, tap, &padded);
        ROLLED for (uint32 i = 0; cell && i < p.depth.value; i++) {
            const vector a = cell[group * p.depth.value + i];
            const vector b = weights[(int64)(tap * p.depth.value + i) * p.row.value];
            UNROLL for (int k = 0; k < VECTOR; k++) totals[k] +=
                widen(a.items[k]) * widen(b.items[k]);
        }
    }
    vector results;
    UNROLL for (int k = 0; k < VECTOR; k++) {
        results.items[k] =
            finished<ELEMENT>(totals[k], p.finish, at * VECTOR + k, thread_index() * VECTOR + k);
    }
    return results;
}

#elif defined(DIRECT_BYTES)
// The same for int8 weights, which gives the sums without either zero point.
inline int32 result(const ts_gpu_window &p, const origin &o, uint32 at) {
    uint32 group = at;
    split_off(group, p.group_filters);
    const int8 *weights = (const int8 *)p.weights + at;
    const int32 zero = outside_of(p), weight_zero = p.weight_zeros[at];
    int32 total = 0;
    ROLLED for (uint32 tap = 0; tap < p.taps.value; tap++) {
        bool padded;
        const ELEMENT *cell = under(p, o, tap, &padded);
        ROLLED for (uint32 i = 0; cell && i < p.depth.value; i++) {
            total += (cell[group * p.depth.value + i] - zero) *
                     (weights[(int64)(tap * p.depth.value + i) * p.filters] - weight_zero);
        }
    }
    return total;
}

#else
inline vector result(const ts_gpu_window &p, const origin &o, uint32 at) {
    TOTAL totals[VECTOR];
    UNROLL for (TOTAL &total : totals) total = AVERAGE ? 0 : lowest<TOTAL>();
    int count = 0;
    ROLLED for (uint32 tap = 0; tap < p.taps.value; tap++) {
        bool padded;
        const vector *cell = (const vector *)under(p, o, tap, &padded);
        count += cell || (padded && p.count_padding);
        if (!cell)
            continue;
        const vector given = cell[at];
        UNROLL for (int k = 0; k < VECTOR; k++) {
            const TOTAL a = widen(given.items[k]);
            totals[k] = AVERAGE ? totals[k] + a : LARGER(totals[k], a);
        }
    }
    vector results;
    UNROLL for (int k = 0; k < VECTOR; k++) {
        results.items[k] = convert<ELEMENT>(AVERAGE ? (TOTAL)(totals[k] / count) : totals[k]);
    }
    return results;
}
#endif

KERNEL(ts_gpu_window) {
    if (thread_index() >= p.size)
        return;
    uint32 pixel = thread_index();
    const uint32 at = split_off(pixel, p.row);
    const auto made = result(p, origin_of(p, p.first + pixel), at);
    typedef decltype(result(p, origin(), 0)) Made;
    ((Made *)p.out)[thread_index()] = made;
}
