// Reading a slab from chunks, which are fetched and decoded on all threads.
#ifndef TS_CHUNKS_H
#define TS_CHUNKS_H

#include "io/array/slab.h"
#include "io/array/task.h"
#include "io/codec/codec.h"
#include "io/store/store.h"

// The chunks that a slab touches are numbered in row-major order.
int64_t ts_chunks_touched(const ts_slab *slab, const ts_shape *chunk);

// Where the chunk of that number lies in the grid.
void ts_chunk_place(const ts_slab *slab, const ts_shape *chunk, int64_t number, int64_t *place);

// A range as ts_blob_load takes it: of the object with that key, or else of the one blob.
typedef struct {
    bool is_stored;
    char *key;
    int64_t offset, size;
    uint32_t skipped; // a bit for each codec that this chunk has not been through
} ts_chunk_location;

// It owns all that it points to. Its task's result is row-major, with the slab's shape.
typedef struct {
    ts_task task;
    ts_slab slab;
    ts_shape chunk;
    ts_shape order; // the axes of a stored chunk, outermost first
    size_t width;   // of an element
    char *fill;     // the element of chunks that are not stored
    ts_codecs codecs;
    ts_store *store;
    ts_blob *blob;
    int64_t count;
    ts_chunk_location *locations; // of the chunks that the slab touches
} ts_chunk_reading;

// The caller goes on to set the result, the codecs, the store or the blob, and the locations.
ts_chunk_reading *ts_chunk_reading_new(const ts_slab *slab, const ts_shape *chunk, size_t width,
                                       const void *fill);

#endif
