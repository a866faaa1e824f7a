// Packed weights whose packing is TS_CODED_PANELS.
#ifndef TS_PACKED_CODED_H
#define TS_PACKED_CODED_H

#include "tensor/cpu/coded.h"
#include "tensor/cpu/packed/weights.h"

typedef struct {
    ts_packed base;
    ts_coded_panels panels;          // in the memory of base.panels
    const ts_rounded_loops *rounded; // NULL if the input stays floats
} ts_coded_weights;

#endif
