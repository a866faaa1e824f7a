// What the two kernels of attention share.
typedef computed<ELEMENT> T;

enum { QUERY, KEY, VALUE, MASKED };

inline T masked(const ts_gpu_attention &p, const int64 *at, T score, int64 query, int64 key) {
    if (query >= p.queries || key >= p.keys || (p.causal && key > p.past + query))
        return -INFINITY;
    if (!p.data[MASKED])
        return score;
    const MASK *mask = (const MASK *)p.data[MASKED] + at[MASKED];
    const MASK entry = mask[query * p.rows[MASKED] + key * p.columns[MASKED]];
    if constexpr (same<MASK, bool>)
        return widen(entry) ? score : -INFINITY;
    else
        return score + (T)widen(entry);
}

// The end of the keys that the queries before that one may see.
inline int64 end_of_keys(const ts_gpu_attention &p, int64 past_query) {
    return p.causal ? min(p.keys, p.past + past_query) : p.keys;
}

inline ELEMENT mixed(const ts_gpu_attention &p, T sum, T total) {
    const bool is_zero = total == 0 ? p.blind_gives_zeros : total != total && p.nan_gives_zeros;
    return convert<ELEMENT>(is_zero ? (T)0 : sum / total);
}
