// Reading a slab from chunks, which are fetched and decoded on all threads.
#ifndef TS_CHUNKS_H
#define TS_CHUNKS_H

#include "io/codec.h"
#include "io/slab.h"

// The chunks that a slab touches are numbered in row-major order.
int64_t ts_chunks_touched(const ts_slab *slab, const ts_shape *chunk);

// Where the chunk of that number lies in the grid.
void ts_chunk_place(const ts_slab *slab, const ts_shape *chunk, int64_t number, int64_t *place);

typedef struct {
    const ts_slab *slab;
    ts_shape chunk;
    const int64_t *order; // the axes of a stored chunk, outermost first; NULL is row-major
    size_t width;         // of an element
    const void *fill;     // the element of chunks that are missing
    ts_codecs codecs;
    // Called on any thread. It leaves the data NULL for a missing chunk, and may change the codecs
    // for this one.
    ts_status (*fetch)(void *context, int64_t number, const int64_t *place, ts_bytes *bytes,
                       ts_codecs *codecs);
    void *context;
    char *out; // row-major, with the slab's shape
} ts_chunk_reading;

ts_status ts_chunks_read(const ts_chunk_reading *reading);

#endif
