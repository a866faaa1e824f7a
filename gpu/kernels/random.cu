// Random OUT elements, uniform or NORMAL, from the same stream of Philox 4x32-10 as the CPU's. A
// thread takes one step of the counter.
struct bits {
    uint32 words[4];
    uint64 long_word(int i) const {
        return words[2 * i] | (uint64)words[2 * i + 1] << 32;
    }
};

inline bits philox(uint64 seed, uint64 counter) {
    uint32 a = counter, b = counter >> 32, c = 0, d = 0;
    UNROLL for (uint32 round = 0; round < 10; round++) {
        const uint32 high_a = __umulhi(a, 0xD2511F53U), low_a = a * 0xD2511F53U;
        const uint32 high_c = __umulhi(c, 0xCD9E8D57U), low_c = c * 0xCD9E8D57U;
        a = high_c ^ b ^ ((uint32)seed + round * 0x9E3779B9U);
        c = high_a ^ d ^ ((uint32)(seed >> 32) + round * 0xBB67AE85U);
        b = low_c, d = low_a;
    }
    return {{a, b, c, d}};
}

template <class A> inline void write(const ts_gpu_random &p, bits drawn, int64 step) {
    constexpr int COUNT = 16 / sizeof(A);
    A values[COUNT];
    UNROLL for (int i = 0; i < COUNT; i++) values[i] =
        COUNT == 4 ? (drawn.words[i] >> 8) * 0x1p-24F
                   : (A)(drawn.long_word(i % 2) >> 11) * (A)0x1p-53;
    UNROLL for (int i = 0; NORMAL && i < COUNT; i += 2) {
        const A radius = sqrt(-2 * log(1 - values[i])), angle = (A)(2 * M_PI) * values[i + 1];
        values[i] = radius * cos(angle), values[i + 1] = radius * sin(angle);
    }
    UNROLL for (int i = 0; i < COUNT;
                i++) if (step * COUNT + i < p.size)((A *)p.out)[step * COUNT + i] = values[i];
}

// The top of a 128-bit fraction times the range.
template <> inline void write<int64>(const ts_gpu_random &p, bits drawn, int64 step) {
    const uint64 carry = __umul64hi(drawn.long_word(0), p.range),
                 middle = drawn.long_word(1) * p.range;
    if (step < p.size)
        ((uint64 *)p.out)[step] =
            p.low + __umul64hi(drawn.long_word(1), p.range) + (middle + carry < middle);
}

KERNEL(ts_gpu_random) {
    write<OUT>(p, philox(p.seed, p.counter + thread_index()), thread_index());
}
