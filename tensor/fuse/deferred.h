// Elementwise results that are recorded and not yet computed, for ts.compile and for models.
//
// Such a tensor has a shape, a dtype and a device, but no data. It may only be an operand of
// another, or of a reduction, until it has been run. It holds its operands, and is run before
// anything writes to them.
//
// Until then it belongs to the thread that recorded it, and each function here sees only its own
// thread's records. A model's chains all end within the run that began them.
#ifndef TS_DEFERRED_H
#define TS_DEFERRED_H

#include "tensor/fuse/fused.h"

// Makes `unfilled`, from ts_tensor_new_unfilled, the result of a step. It takes that over,
// and gives it back.
ts_tensor *ts_deferred_record(ts_tensor *unfilled, ts_map_parameters how,
                              const ts_tensor *const *in, int arity);

// ts_map and ts_cast, recorded where that can be done. Operands may be deferred.
ts_tensor *ts_map_deferred(ts_op op, const ts_tensor *const *in);
ts_tensor *ts_cast_deferred(const ts_tensor *x, ts_dtype dtype);

// Computes `x`, if it is deferred.
ts_status ts_deferred_run(const ts_tensor *x);
ts_status ts_deferred_run_all(void);

// Reduces `x` into `out`, without ever holding all of `x`.
ts_status ts_deferred_reduce(const ts_tensor *x, const ts_reduce_parameters *p,
                             const ts_tensor *out);

// Those that are on a card can no longer be run: their operands are about to leave it.
void ts_deferred_abandon(const ts_device *card);

// Called with each chain that is run. NULL ends that.
void ts_deferred_watch(void (*watcher)(const ts_chain *chain));

#endif
