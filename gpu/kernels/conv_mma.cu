// A convolution of halves on the tensor cores, with all that follows its sums, in one kernel.
//
// It is the product of (pixels, taps * channels) and the transposed weights, but that first matrix
// is never stored: a block gathers the part that it needs into shared memory, DEPTH columns at a
// time. While it multiplies one such stage, the next is on its way into registers. A block makes
// TS_GPU_MMA_ROWS pixels of 16 * TILES filters, with its warps four down and two across.
#include "gpu/kernels/finish.cuh"
#include "gpu/kernels/mma.cuh"
#include "gpu/kernels/window.cuh"

constexpr int DEPTH = 32, FILTERS = 16 * TILES;
constexpr int CHUNKS = DEPTH / 8;             // in a row of a stage
constexpr int STRIDE = TS_GPU_BLOCK / CHUNKS; // between the rows that one thread fetches
constexpr int PIXEL_ROWS = TS_GPU_MMA_ROWS / STRIDE, FILTER_ROWS = FILTERS / STRIDE;

struct stage {
    alignas(16) ELEMENT pixels[TS_GPU_MMA_ROWS][DEPTH + ROW_PADDING];
    alignas(16) ELEMENT filters[FILTERS][DEPTH + ROW_PADDING];
};

// One thread's share of a stage.
struct share {
    chunk pixels[PIXEL_ROWS], filters[FILTER_ROWS];

    void fetch(const ts_gpu_window &p, const origin *origins, uint32 first_filter, uint32 first) {
        const uint32 at = first + threadIdx.x % CHUNKS;
        uint32 tap = at;
        const uint32 within = split_off(tap, p.depth);
        UNROLL for (int i = 0; i < PIXEL_ROWS; i++) {
            bool padded;
            const chunk *cell = (const chunk *)under(p, origins[i], tap, &padded);
            pixels[i] = {};
            if (cell && at < p.row.value)
                pixels[i] = cell[within];
        }
        UNROLL for (int i = 0; i < FILTER_ROWS; i++) {
            const int64 filter = first_filter + threadIdx.x / CHUNKS + i * STRIDE;
            filters[i] = {};
            if (filter < p.filters && at < p.row.value)
                filters[i] = ((const chunk *)p.weights)[filter * p.row.value + at];
        }
    }

    void put(stage &s) const {
        const int row = threadIdx.x / CHUNKS, column = threadIdx.x % CHUNKS * 8;
        UNROLL for (int i = 0; i < PIXEL_ROWS; i++) {
            *(chunk *)&s.pixels[row + i * STRIDE][column] = pixels[i];
        }
        UNROLL for (int i = 0; i < FILTER_ROWS; i++) {
            *(chunk *)&s.filters[row + i * STRIDE][column] = filters[i];
        }
    }
};

inline void multiply(float (&sums)[2][TILES][4], const stage &s, int top, int left) {
    UNROLL for (int step = 0; step < DEPTH; step += 16) {
        uint32 a[2][4], b[4];
        UNROLL for (int i = 0; i < 2; i++) load_left(a[i], s.pixels, top + 16 * i, step);
        UNROLL for (int j = 0; j < TILES; j += 2) {
            load_right(b, s.filters, left + 8 * j, step);
            UNROLL for (int i = 0; i < 2; i++) {
                multiply_add(sums[i][j], a[i], b);
                multiply_add(sums[i][j + 1], a[i], b + 2);
            }
        }
    }
}

inline void store(const ts_gpu_window &p, const float *sums, uint32 pixel, int filter) {
    if (pixel >= p.size || filter >= p.filters)
        return;
    const int64 offset = (int64)pixel * p.filters + filter;
    pair results;
    UNROLL for (int k = 0; k < 2; k++) {
        results.items[k] = finished<ELEMENT>(sums[k], p.finish, filter + k, offset + k);
    }
    *(pair *)((ELEMENT *)p.out + offset) = results;
}

// Here `size` counts pixels, and `row` the chunks of a filter.
KERNEL(ts_gpu_window) {
    __shared__ stage stages[2];
    const uint32 first_pixel = blockIdx.x * TS_GPU_MMA_ROWS, first_filter = blockIdx.y * FILTERS;
    const int warp = threadIdx.x / TS_GPU_WARP, top = warp / 2 * 32, left = warp % 2 * FILTERS / 2;
    origin origins[PIXEL_ROWS];
    UNROLL for (int i = 0; i < PIXEL_ROWS; i++) {
        origins[i] = origin_of(p, min(first_pixel + threadIdx.x / CHUNKS + i * STRIDE, p.size - 1));
    }
    float sums[2][TILES][4] = {};
    share next;
    next.fetch(p, origins, first_filter, 0);
    ROLLED for (uint32 first = 0; first < p.row.value; first += CHUNKS) {
        stage &s = stages[first / CHUNKS % 2];
        next.put(s);
        __syncthreads();
        next.fetch(p, origins, first_filter, first + CHUNKS);
        multiply(sums, s, top, left);
    }
    const uint32 pixel = first_pixel + top + lane_index() / 4;
    const int filter = first_filter + left + lane_index() % 4 * 2;
    UNROLL for (int i = 0; i < 2; i++) {
        UNROLL for (int j = 0; j < TILES; j++) {
            store(p, sums[i][j], pixel + 16 * i, filter + 8 * j);
            store(p, sums[i][j] + 2, pixel + 16 * i + 8, filter + 8 * j);
        }
    }
}
