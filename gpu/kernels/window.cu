// Kernels that slide a window over ELEMENTs: COLUMNS lays out the input of a convolution for a
// matrix product, DIRECT convolves where groups are too thin for that, and the rest pool.
typedef ELEMENT T;

// Where the window of a pixel of the result starts.
struct origin {
    int64 image;
    int starts[3];
};

inline origin origin_of(const ts_gpu_window &p, int64 pixel) {
    origin o;
    UNROLL for (int i = 2; i >= 0; i--) {
        o.starts[i] = (int)(pixel % p.axes[i].places) * p.axes[i].stride - p.axes[i].before;
        pixel /= p.axes[i].places;
    }
    o.image = pixel;
    return o;
}

inline int tap_count(const ts_gpu_window &p) {
    return p.axes[0].size * p.axes[1].size * p.axes[2].size;
}

// The channels under a tap of the window, or NULL outside the input. *padded is false past the
// padding.
inline const T *under(const ts_gpu_window &p, const origin &o, int tap, bool *padded) {
    int64 pixel = 0, scale = 1;
    bool inside = *padded = true;
    UNROLL for (int i = 2; i >= 0; i--) {
        const ts_gpu_window_axis &axis = p.axes[i];
        const int at = o.starts[i] + tap % axis.size * axis.dilation;
        inside &= at >= 0 && at < axis.length;
        *padded &= at < axis.length + axis.after;
        pixel += at * scale, scale *= axis.length, tap /= axis.size;
    }
    return inside ? (const T *)p.in + (o.image * scale + pixel) * p.channels : nullptr;
}

#if defined(COLUMNS)
// The result is (pixels, groups, taps, channels of a group).
inline T result(const ts_gpu_window &p, int64 item) {
    const int depth = p.channels / p.groups, row = tap_count(p) * p.channels, at = item % row;
    bool padded;
    const T *cell =
        under(p, origin_of(p, p.first + item / row), at / depth % tap_count(p), &padded);
    return cell ? cell[at / depth / tap_count(p) * depth + at % depth] : 0;
}

#elif defined(DIRECT)
// The weights are (taps, channels of a group, filters), so that neighbouring threads read
// neighbours.
inline T result(const ts_gpu_window &p, int64 item) {
    const int depth = p.channels / p.groups, filter = item % p.filters,
              first = filter / (p.filters / p.groups) * depth;
    const origin o = origin_of(p, item / p.filters);
    T total =
        (p.bias ? ((const T *)p.bias)[filter] : 0) + (p.accumulate ? ((const T *)p.out)[item] : 0);
    ROLLED for (int tap = 0; tap < tap_count(p); tap++) {
        bool padded;
        const T *cell = under(p, o, tap, &padded);
        ROLLED for (int i = 0; cell && i < depth; i++) total +=
            cell[first + i] * ((const T *)p.weights)[((int64)tap * depth + i) * p.filters + filter];
    }
    return p.relu && total < 0 ? 0 : total;
}

#else
inline T result(const ts_gpu_window &p, int64 item) {
    const origin o = origin_of(p, item / p.channels);
    const int channel = item % p.channels;
    T most = lowest<T>();
    double total = 0;
    int count = 0;
    ROLLED for (int tap = 0; tap < tap_count(p); tap++) {
        bool padded;
        const T *cell = under(p, o, tap, &padded);
        count += cell || (padded && p.count_padding);
        if (cell)
            total += cell[channel], most = LARGER(most, cell[channel]);
    }
    return AVERAGE ? (T)(total / count) : most;
}
#endif

KERNEL(ts_gpu_window) {
    if (thread_index() < p.size)
        ((T *)p.out)[thread_index()] = result(p, thread_index());
}
