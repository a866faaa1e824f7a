// The template of move.c. TYPE gives the element's size, a type of that size, and the bytes of the
// vectors in which to transpose.
#define TRANSPOSE_BYTES FIELD(2, TYPE)
#define SIDE (int)(TRANSPOSE_BYTES / sizeof(T))

// A complex64 is aligned as a float is.
typedef T __attribute__((may_alias, aligned(1))) NAME(element);

static void NAME(move_rows)(ts_plane to, ts_plane from, int64_t rows, int64_t width) {
    const int64_t size = sizeof(T), to_step = to.stride / size, from_step = from.stride / size;
    for (int64_t r = 0; r < rows; r++) {
        NAME(element) *restrict out = (void *)(to.data + r * to.row_stride);
        const NAME(element) *restrict in = (const void *)(from.data + r * from.row_stride);
        if (to_step != 1 || width < 8)
            for (int64_t i = 0; i < width; i++)
                out[i * to_step] = in[i * from_step];
        else if (from_step == 1)
            memcpy(out, in, (size_t)(width * size));
        else if (from_step == 0)
            for (int64_t i = 0; i < width; i++)
                out[i] = in[0];
        else if (from_step == -1)
            for (int64_t i = 0; i < width; i++)
                out[i] = in[-i];
        else if (from_step == 2)
            for (int64_t i = 0; i < width; i++)
                out[i] = in[2 * i];
        else
            for (int64_t i = 0; i < width; i++)
                out[i] = in[i * from_step];
    }
}

// Dense columns into dense rows of a fixed width, as planes of colour become pixels.
INLINE void NAME(weave)(ts_plane to, ts_plane from, int64_t rows, int width) {
    NAME(element) *restrict out = (void *)to.data;
    const NAME(element) *restrict in = (const void *)from.data;
    const int64_t step = from.stride / (int64_t)sizeof(T);
    SIMD for (int64_t r = 0; r < rows; r++) {
        UNROLL for (int i = 0; i < width; i++) out[r * width + i] = in[i * step + r];
    }
}

// Short rows are moved down their columns, where the loop is long.
static void NAME(move_plainly)(ts_plane to, ts_plane from, int64_t rows, int64_t width) {
    const int64_t size = sizeof(T);
    bool weaves = to.stride == size && to.row_stride == width * size && from.row_stride == size;
    if (weaves && width == 2) {
        NAME(weave)(to, from, rows, 2);
    } else if (weaves && width == 3) {
        NAME(weave)(to, from, rows, 3);
    } else if (weaves && width == 4) {
        NAME(weave)(to, from, rows, 4);
    } else if (width < 8 && rows > width) {
        ts_plane down = {to.data, to.stride, to.row_stride, to.dtype},
                 along = {from.data, from.stride, from.row_stride, from.dtype};
        NAME(move_rows)(down, along, width, rows);
    } else {
        NAME(move_rows)(to, from, rows, width);
    }
}

#if TRANSPOSE_BYTES
typedef T NAME(vector) __attribute__((vector_size(TRANSPOSE_BYTES)));

// The elements of one half of `a` and of `b`, in turn.
INLINE NAME(vector) NAME(interleave)(NAME(vector) a, NAME(vector) b, int half) {
    NAME(vector) result = {0};
#ifdef __clang__
    UNROLL for (int i = 0; i < SIDE; i++) result[i] = (i % 2 ? b : a)[(i + half * SIDE) / 2];
    return result;
#else
    UNROLL for (int i = 0; i < SIDE; i++) result[i] = (T)((i + half * SIDE) / 2 + i % 2 * SIDE);
    return __builtin_shuffle(a, b, result);
#endif
}

// Transposes a square in registers: log2(SIDE) perfect shuffles of its rows.
INLINE void NAME(transpose)(char *to, int64_t to_stride, const char *from, int64_t from_stride) {
    NAME(vector) lines[SIDE], next[SIDE];
    UNROLL for (int i = 0; i < SIDE; i++) memcpy(&lines[i], from + i * from_stride, sizeof *lines);
    UNROLL for (int round = 1; round < SIDE; round *= 2) {
        UNROLL for (int i = 0; i < SIDE; i++) next[i] =
            NAME(interleave)(lines[i / 2], lines[i / 2 + SIDE / 2], i % 2);
        UNROLL for (int i = 0; i < SIDE; i++) lines[i] = next[i];
    }
    UNROLL for (int i = 0; i < SIDE; i++) memcpy(to + i * to_stride, &lines[i], sizeof *lines);
}
#endif

static void NAME(move)(ts_plane to, ts_plane from, int64_t rows, int64_t width) {
#if TRANSPOSE_BYTES
    const int64_t size = sizeof(T);
    if (to.stride == size && from.row_stride == size && from.stride != 0 && rows >= SIDE &&
        width >= SIDE) {
        // The last square of each way overlaps the one before it, so no edge is left over.
        for (int64_t j = 0; j < width; j += SIDE) {
            for (int64_t i = 0; i < rows; i += SIDE) {
                int64_t row = TS_MIN(i, rows - SIDE), column = TS_MIN(j, width - SIDE);
                NAME(transpose)
                (to.data + row * to.row_stride + column * size, to.row_stride,
                 from.data + column * from.stride + row * size, from.stride);
            }
        }
        return;
    }
#endif
    NAME(move_plainly)(to, from, rows, width);
}
