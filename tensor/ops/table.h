// Preprocessor tools for reading ops.def and reductions.def.
#ifndef TS_TABLE_H
#define TS_TABLE_H

#define TS_JOIN_(a, b) a##b
#define TS_JOIN(a, b) TS_JOIN_(a, b)

// 1 when a column holds something in parentheses, 0 when it holds `_`.
#define TS_GIVEN(column) TS_PICK(TS_PROBE column, 0, ~)
#define TS_PROBE(...) ~, 1
#define TS_PICK(...) TS_PICK_(__VA_ARGS__)
#define TS_PICK_(first, second, ...) second

// The remaining arguments when `flag` is 1, and nothing when it is 0.
#define TS_WHEN(flag, ...) TS_JOIN(TS_WHEN_, flag)(__VA_ARGS__)
#define TS_WHEN_1(...) __VA_ARGS__
#define TS_WHEN_0(...)

#endif
