// Reading a slab from chunks, which are fetched and decoded on all threads. From a server, many
// are in flight at once, and those that lie side by side come in one request.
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

// A range as ts_blob_load takes it: of the store's object with that key, or else of that blob. With
// neither, the chunk is not stored.
typedef struct {
    char *key;
    ts_blob *blob;
    int64_t offset, size;
    uint32_t skipped; // a bit for each codec that this chunk has not been through
    int64_t detail;   // for the decoder, such as which of a message's fields is meant
} ts_chunk_location;

// For a format whose chunks only its library can decode. It replaces the bytes by `size` others, on
// any thread.
typedef ts_status (*ts_chunk_decoder)(ts_bytes settings, int64_t detail, ts_bytes *bytes,
                                      size_t size);

// An object of a remote store that must still start with these bytes when all the chunks have come,
// or else the store has changed.
typedef struct {
    char *key;
    ts_bytes start;
} ts_witness;

// It owns all that it points to. Its task's result is row-major, with the slab's shape.
typedef struct {
    ts_task task;
    ts_slab slab;
    ts_shape chunk;
    ts_shape order; // the axes of a stored chunk, outermost first
    size_t width;   // of an element
    char *fill;     // the element of chunks that are not stored
    ts_codecs codecs;
    ts_chunk_decoder decoder; // in place of the codecs, or NULL
    ts_bytes settings;
    ts_store *store;
    int64_t count;
    ts_chunk_location *locations; // of the chunks that the slab touches
    int witness_count;
    ts_witness *witnesses;
} ts_chunk_reading;

// The caller goes on to set the result, the codecs, any store, and the locations.
ts_chunk_reading *ts_chunk_reading_new(const ts_slab *slab, const ts_shape *chunk, size_t width,
                                       const void *fill);

#endif
