// Products of a few rows of ELEMENT with weights that are stored a column at a time, as floats of
// the type WEIGHT or as codes of LOW_BITS + HIGH_BITS bits. The time goes on reading the weights,
// so they are read once, as they are, 16 bytes at a time.
//
// A team of threads makes TS_GPU_COLUMNS columns of ROWS rows, so each piece of the input that a
// thread loads serves several columns. With EXPAND, the kernel only writes the weights out as
// ELEMENTs, for cuBLAS to multiply with many rows.
#include "gpu/kernels/finish.cuh"

// In each part of a piece, a weight is scale * step + offset.
struct meaning {
    float scale, offset;
};

#ifdef WEIGHT
constexpr int PARTS = 1, LENGTH = VECTOR;
constexpr bool HAS_OFFSETS = false;

struct piece {
    pack<WEIGHT, VECTOR> weights;

    void load(const ts_gpu_product &p, int64 column, int index) {
        weights = ((const pack<WEIGHT, VECTOR> *)p.weights)[column * p.pieces + index];
    }

    float step(int at) const {
        return widen(weights.items[at]);
    }
};

inline meaning meaning_of(const ts_gpu_product &, int64, int) {
    return {1, 0};
}

#else
constexpr int PARTS = 2, LENGTH = TS_GPU_PIECE / PARTS, MIDDLE = 1 << (LOW_BITS + HIGH_BITS - 1);
#if defined(ZERO) || defined(MINIMA)
constexpr bool HAS_OFFSETS = true;
#else
constexpr bool HAS_OFFSETS = false;
#endif

struct piece {
    pack<uint32, LOW_BITS> low;
    pack<uint32, HIGH_BITS ? HIGH_BITS : 1> high;

    void load(const ts_gpu_product &p, int64 column, int index) {
        low = ((const decltype(low) *)p.weights)[column * p.pieces + index];
        if (HIGH_BITS)
            high = ((const decltype(high) *)p.high_bits)[column * p.pieces + index];
    }

    // The code less the middle one. A card converts integers slowly, so the code is left among the
    // last bits of a float, whose exponent is chosen to make it count in ones.
    float step(int at) const {
        const int place = at * LOW_BITS % 32, kept = HIGH_BITS ? 0 : place % 16;
        uint32 bits = low.items[at * LOW_BITS / 32] >> (place - kept) & ((1 << LOW_BITS) - 1)
                                                                            << kept;
        if (HIGH_BITS) {
            const uint32 word = high.items[at * HIGH_BITS / 32];
            bits |= (word >> at * HIGH_BITS % 32 & ((1 << HIGH_BITS) - 1)) << LOW_BITS;
        }
        return __uint_as_float(bits | (150 - kept) << 23) - (float)((1 << (23 - kept)) + MIDDLE);
    }
};

inline meaning meaning_of(const ts_gpu_product &p, int64 column, int part) {
    const int64 block = column * p.blocks + (part >> p.block_shift);
    const int64 run = column * p.runs + (part >> p.run_shift);
    meaning m = {widen(((const SCALE *)p.scales)[block])};
    if (HAS_RUNS)
        m.scale *= p.run_scales[run];
#ifdef ZERO
    m.offset = (MIDDLE - (float)widen(((const ZERO *)p.zeros)[block])) * m.scale;
#endif
#ifdef MINIMA
    const float minimum = widen(((const SCALE *)p.minima)[block]);
    m.offset = MIDDLE * m.scale + (HAS_RUNS ? minimum * p.run_minima[run] : minimum);
#endif
    return m;
}
#endif

typedef pack<ELEMENT, LENGTH> elements;

#ifdef EXPAND
KERNEL(ts_gpu_product) {
    if (thread_index() >= (int64)p.columns * p.pieces)
        return;
    const uint32 item = thread_index(), index = item % p.pieces;
    const int64 column = p.first_column + item / p.pieces;
    piece given;
    given.load(p, column, index);
    UNROLL for (int part = 0; part < PARTS; part++) {
        const meaning m = meaning_of(p, column, index * PARTS + part);
        elements weights;
        UNROLL for (int k = 0; k < LENGTH; k++) {
            weights.items[k] = convert<ELEMENT>(m.scale * given.step(part * LENGTH + k) + m.offset);
        }
        ((elements *)p.out)[(int64)item * PARTS + part] = weights;
    }
}

#else
constexpr int COLUMNS = TS_GPU_COLUMNS;

struct totals {
    float items[ROWS][COLUMNS];
};

// Rows and columns past the end repeat the last, and are not stored.
inline void add_piece(totals &sums, const ts_gpu_product &p, int first_row, int first_column,
                      int index) {
    piece given[COLUMNS];
    UNROLL for (int c = 0; c < COLUMNS; c++) {
        given[c].load(p, min(first_column + c, p.columns - 1), index);
    }
    UNROLL for (int part = 0; part < PARTS; part++) {
        float in[ROWS][LENGTH], in_totals[ROWS] = {};
        UNROLL for (int r = 0; r < ROWS; r++) {
            const int64 row = min(first_row + r, p.rows - 1);
            const elements stored =
                ((const elements *)p.in)[(row * p.pieces + index) * PARTS + part];
            UNROLL for (int k = 0; k < LENGTH; k++) {
                in[r][k] = widen(stored.items[k]);
                in_totals[r] += in[r][k];
            }
        }
        UNROLL for (int c = 0; c < COLUMNS; c++) {
            const meaning m =
                meaning_of(p, min(first_column + c, p.columns - 1), index * PARTS + part);
            UNROLL for (int r = 0; r < ROWS; r++) {
                float product = 0;
                UNROLL for (int k = 0; k < LENGTH; k++) {
                    product += given[c].step(part * LENGTH + k) * in[r][k];
                }
                sums.items[r][c] += m.scale * product;
                if (HAS_OFFSETS)
                    sums.items[r][c] += m.offset * in_totals[r];
            }
        }
    }
}

inline totals sum_of(totals a, const totals &b) {
    UNROLL for (int r = 0; r < ROWS; r++) {
        UNROLL for (int c = 0; c < COLUMNS; c++) a.items[r][c] += b.items[r][c];
    }
    return a;
}

KERNEL(ts_gpu_product) {
    const int member = threadIdx.x & (p.team - 1), first_row = blockIdx.y * ROWS;
    const int first_column =
        (blockIdx.x * (TS_GPU_BLOCK / p.team) + threadIdx.x / p.team) * COLUMNS;
    totals sums = {};
    ROLLED for (int index = member; first_column < p.columns && index < p.pieces; index += p.team) {
        add_piece(sums, p, first_row, first_column, index);
    }
    sums = across(p.team - 1, sums, [](totals a, totals b) { return sum_of(a, b); });
    float own = 0;
    UNROLL for (int i = 0; i < ROWS * COLUMNS; i++) {
        if (member == i)
            own = sums.items[i / COLUMNS][i % COLUMNS];
    }
    const int row = first_row + member / COLUMNS, column = first_column + member % COLUMNS;
    const int64 offset = (int64)row * p.columns + column;
    if (member < ROWS * COLUMNS && row < p.rows && column < p.columns)
        ((ELEMENT *)p.out)[offset] = finished<ELEMENT>(own, p.finish, column, offset);
}
#endif
