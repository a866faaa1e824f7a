// The table of file formats. A file is known by its content, and only written by its extension.
#ifndef TS_ENGINE_H
#define TS_ENGINE_H

#include "io/store.h"
#include "io/writer.h"

// The start of a file.
typedef struct {
    const char *path;
    int descriptor;
    int64_t file_size;
    size_t size; // of `bytes`, which are followed by a zero
    unsigned char bytes[1024 + 1];
} ts_file_head;

// What a format's code provides, built in or as a module.
typedef struct {
    ts_store *(*open)(const char *path);
    ts_writer *(*create)(const char *path, const ts_write_options *options);
} ts_format;

typedef enum { TS_HOLDS_DATASET, TS_HOLDS_TENSOR, TS_HOLDS_MODEL } ts_content;

typedef struct {
    const char *name, *description;
    ts_content content;
    const char *extensions; // for writing, each between dots: ".h5.hdf5."
    bool (*probe)(const ts_file_head *head);
    const ts_format *(*load)(void); // NULL for a model, which graph/ reads
} ts_engine;

const ts_engine *ts_engine_named(const char *name);

// The engine that reads this file. Otherwise the message says what the file is, and any cure.
const ts_engine *ts_engine_for_reading(const char *path);

const ts_engine *ts_engine_for_writing(const char *path);

#endif
