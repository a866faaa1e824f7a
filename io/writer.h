// Writing a file of arrays. It is written under another name and renamed when it is whole, so a
// failure leaves an older file as it was, and those who have that one open keep what they had.
#ifndef TS_WRITER_H
#define TS_WRITER_H

#include "tensor/tensor.h"

typedef struct {
    bool compress;
} ts_write_options;

typedef struct ts_writer ts_writer;

// A group is added before its members. The first two are NULL for a format without such things.
typedef struct {
    ts_status (*add_group)(ts_writer *writer, const char *path);
    ts_status (*add_attribute)(ts_writer *writer, const char *path, const char *name,
                               const ts_tensor *value);
    ts_status (*add_array)(ts_writer *writer, const char *path, const ts_tensor *x);
    ts_status (*close)(ts_writer *writer, bool keep); // also frees the writer
} ts_writer_methods;

struct ts_writer {
    const ts_writer_methods *methods;
    char *draft, *target;
};

ts_writer *ts_writer_new(const char *path, const ts_write_options *options);

// Frees the writer, and either puts the file in its place or removes it.
ts_status ts_writer_end(ts_writer *writer, bool keep);

#endif
