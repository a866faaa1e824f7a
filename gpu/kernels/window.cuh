// Finding the cells under a window. A card has no instruction that divides integers, so each
// division here is a multiplication by a constant that the host has worked out.

// Where the window of a pixel of the result starts.
struct origin {
    uint32 image;
    int starts[3];
};

inline origin origin_of(const ts_gpu_window &p, uint32 pixel) {
    origin o;
    UNROLL for (int i = 2; i >= 0; i--) {
        o.starts[i] = split_off(pixel, p.axes[i].places) * p.axes[i].stride - p.axes[i].before;
    }
    o.image = pixel;
    return o;
}

// The channels under a tap of the window, or NULL outside the input. *padded is false past the
// padding.
inline const ELEMENT *under(const ts_gpu_window &p, const origin &o, uint32 tap, bool *padded) {
    int at[3];
    bool inside = true;
    *padded = true;
    UNROLL for (int i = 2; i >= 0; i--) {
        const ts_gpu_window_axis &axis = p.axes[i];
        at[i] = o.starts[i] + split_off(tap, axis.size) * axis.dilation;
        inside &= at[i] >= 0 && at[i] < axis.length;
        *padded &= at[i] < axis.length + axis.after;
    }
    uint32 pixel = o.image;
    UNROLL for (int i = 0; i < 3; i++) pixel = pixel * p.axes[i].length + at[i];
    return inside ? (const ELEMENT *)p.in + (int64)pixel * p.channels : nullptr;
}
