// A row of reductions.def: elements IN are cast to LOOP, and folded in TOTAL by IDENTITY, TERM and
// MERGE.
typedef TOTAL T;

#define HIGHEST highest<T>()
#define LOWEST lowest<T>()
#define MISSING_OR(otherwise) (is_float<T> ? convert<T>(NAN) : (otherwise))

inline T identity() {
    return IDENTITY;
}

inline T term(IN element) {
    const T a = convert<T>(convert<LOOP>(element));
    return TERM;
}

inline T merge(T a, T b) {
    return MERGE;
}
