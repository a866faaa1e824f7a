// Element `at` of a head, once its first `pairs` pairs have been turned.
inline computed<ELEMENT> rotated(const ELEMENT *head, int64 stride, int at, const ELEMENT *cosines,
                                 const ELEMENT *sines, int pairs, bool interleaved) {
    const computed<ELEMENT> own = widen(head[at * stride]);
    if (at >= 2 * pairs)
        return own;
    const bool is_second = interleaved ? at % 2 : at >= pairs;
    const int distance = interleaved ? 1 : pairs;
    const int first = is_second ? at - distance : at, angle = interleaved ? at / 2 : first;
    if (is_second)
        return own * widen(cosines[angle]) + widen(head[first * stride]) * widen(sines[angle]);
    return own * widen(cosines[angle]) -
           widen(head[(at + distance) * stride]) * widen(sines[angle]);
}
