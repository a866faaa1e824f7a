// Elements IN as unsigned KEYs in the same order. NaN and, with TIMES set, NaT come last; -0 is 0.
template <class A> inline KEY key_of(A element) {
    constexpr KEY TOP = (KEY)1 << (8 * sizeof(KEY) - 1);
    KEY bits;
    memcpy(&bits, &element, sizeof bits);
    if constexpr (is_float<A>)
        return element != element ? ~(KEY)0 : element == 0 ? TOP : bits & TOP ? ~bits : bits | TOP;
    else
        return bits + (TIMES ? TOP - 1 : (A)-1 < 0 ? TOP : 0);
}
