// A short cut for small elementwise operations, whose time would go to promotion, broadcasting and
// dispatch. It takes operands that need none of those, and gives what ts_map would.
#ifndef TS_CPU_PLAIN_H
#define TS_CPU_PLAIN_H

#include "tensor/ops/map.h"

// Whether the short cut serves op(a, b). `b` is NULL for a unary operation, or for a Lua number.
bool ts_plain_serves(ts_op op, const ts_tensor *a, const ts_tensor *b);

// `number` stands in for a missing `b`.
ts_tensor *ts_plain_map(ts_op op, const ts_tensor *a, const ts_tensor *b, double number);

#endif
