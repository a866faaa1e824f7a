// What tshell and its HDF5 helper say to one another, over a socket.
//
// The helper holds the library and nothing else. It neither reads nor writes an HDF5 file itself,
// but asks for each range of bytes, so all of those pass through blobs and transactions as any
// other format's do, and a helper that goes wrong can damage nothing.
//
//   tshell                                  helper
//   a request               ---------->
//                           <----------     OPEN_LINKED, READ, WRITE..., any number of them
//   answers to the first two  -------->
//                           <----------     DONE or FAILED
//
// Most elements never pass the helper. It only tells where they lie, and tshell reads and decodes
// them on all its threads.
#ifndef TS_H5_PROTOCOL_H
#define TS_H5_PROTOCOL_H

#include "io/codec/codec.h"
#include "io/formats/hdf5/hdf5.h"

// It comes from the same build as the module.
#define H5_HELPER_NAME "hdf5-helper"

// Metadata is read in many small pieces, so the helper asks for blocks, and keeps a few.
enum { H5_BLOCK_BYTES = 16 << 10, H5_MOST_FORESEEN = 64 };

// What may come with the opening of a file: see ahead.h.
enum { H5_FIRST_BYTES = 4 * H5_BLOCK_BYTES, H5_MOST_STEPS = 256 };

// Followed by the path, the field and the name as texts, and by the value if it has one. An open
// file and its blob have one number. To open, `number` is the mode and the path that of the file.
typedef struct {
    ts_h5_operation operation;
    bool has_value, is_remote;
    int64_t file, number, blob_size, opened_at;
    ts_slab slab;
    ts_entry entry;
} h5_request;

typedef enum {
    H5_DONE,        // with an entry, a layout, and `size` tensors
    H5_FAILED,      // with a text; `size` is 1 for a mishap
    H5_PIECE,       // with the shape of all the elements, and a tensor of the next ones
    H5_OPEN_LINKED, // with a path. Answered
    H5_CLOSE_LINKED,
    H5_READ,        // answered, and if that went well, with the bytes
    H5_FORESEE,     // with `size` offsets, whose blocks are about to be read
    H5_WRITE,       // with the bytes
    H5_WRITE_VALUE, // the bytes are those of the request's value, from `source` on
    H5_RESIZE,
} h5_message_kind;

typedef struct {
    h5_message_kind kind;
    int64_t blob, offset, size, source;
} h5_message;

typedef struct {
    ts_status status;
    int64_t blob, size; // of a linked file; the blob is -1 if there is none to be had there
    uint64_t identity;  // the same for one version of one file
} h5_answer;

// For a read, where the elements are.
typedef struct {
    enum {
        H5_SENT,
        H5_CONTIGUOUS, // in row-major order, from `offset` on
        H5_CHUNKED,    // the one tensor has an offset, a size and skipped codecs for each chunk
    } kind;
    ts_dtype dtype;
    int64_t blob, offset;
    ts_shape block; // the shape of the array, or of a chunk
    int codec_count;
    ts_codec_kind codecs[8];
    char fill[16];
} h5_layout;

#endif
