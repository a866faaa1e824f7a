// What can be done with the objects of a bucket. Each is atomic, and is for any thread.
#ifndef TS_BUCKET_OBJECTS_H
#define TS_BUCKET_OBJECTS_H

#include "io/store/bucket/service.h"

// The version is empty if there is no such object.
typedef struct {
    ts_header_value version, mark;
    int64_t modified, now; // in seconds, by the service's clock
} ts_object_facts;

ts_status ts_object_look(const char *url, ts_object_facts *facts);

// With a condition as in service.h, it fails with TS_ERROR_CHANGED if that does not hold. It then
// needs a mark that no other write has, to know its own work if an answer was lost on the way.
typedef struct {
    const char *url, *condition, *mark;
    bool is_urgent;
    ts_header_value version; // which the object has afterwards
} ts_object_write;

ts_status ts_object_put(ts_object_write *write, ts_bytes bytes);

// The same for any size. A large one goes in parts, which nobody sees before the last has come.
ts_status ts_object_upload(ts_object_write *write, ts_blob *blob);

// The most that one request can copy.
static const int64_t TS_MOST_COPIED_BYTES = (int64_t)5 << 30;

ts_status ts_object_copy(const char *from, const char *to);

// One that is not there is no failure.
ts_status ts_object_delete(const char *url);

// Texts from the heap. It starts as zeros.
typedef struct {
    int count;
    char **items;
} ts_texts;

// Takes over the text, and fails if it is NULL.
ts_status ts_texts_add(ts_texts *texts, char *text);
void ts_texts_free(ts_texts *texts);

// Adds what follows the prefix, which is a URL, in the name of each object that starts with it.
// Unless it `is_deep`, all below one more slash count as one name, which ends in that slash.
ts_status ts_objects_list(const char *prefix, bool is_deep, ts_texts *names);

// A word that has not been made before.
typedef struct {
    char text[33];
} ts_unique_word;

ts_unique_word ts_unique_word_new(void);

#endif
