// What follows a layer's sums. ACTIVATION is an expression of the op table, or is not defined.
template <class T> inline T activate(T a, const float *numbers) {
#ifdef ACTIVATION
    const T b = numbers[0], c = numbers[1], step = numbers[2];
    a = ACTIVATION;
    if (step != 0)
        a = rint(a / step) * step;
#endif
    return a;
}

template <class Stored, class T>
inline Stored finished(T total, const ts_gpu_finish &finish, int64 column, int64 offset) {
    if (finish.bias)
        total += widen(((const Stored *)finish.bias)[column]);
    if (finish.addend)
        total += widen(((const Stored *)finish.addend)[offset]);
    return convert<Stored>(activate(total, finish.activation));
}
