// JSON, as Python writes it: with NaN and Infinity, and integers of any length.
#ifndef TS_JSON_H
#define TS_JSON_H

#include "tensor/core/tensor.h"

enum { TS_JSON_DEEPEST = 200, TS_JSON_MOST_COLUMNS = 1 << 18 };

// json.c: tokens

// A place in a text, which is terminated.
typedef struct {
    const char *start, *at, *end;
} ts_json;

typedef enum {
    TS_JSON_NULL,
    TS_JSON_BOOL,
    TS_JSON_NUMBER,
    TS_JSON_STRING,
    TS_JSON_LIST,
    TS_JSON_OBJECT,
} ts_json_kind;

// A string is without its quotes, and a list or an object is only its first bracket.
typedef struct {
    ts_json_kind kind;
    const char *start;
    size_t length;
    bool has_escapes;
} ts_json_token;

// With the number of the line.
ts_status ts_json_fail(const ts_json *json, const char *problem);

// Passes over spaces, and tells whether that was all.
bool ts_json_at_end(ts_json *json);

// The next value. The digits of a number are not checked.
ts_status ts_json_value(ts_json *json, ts_json_token *value);

// Goes through a list or an object that has just been opened.
typedef struct {
    ts_json_kind kind;
    int64_t count; // of the items so far
    ts_json_token name, value;
    ts_status status;
} ts_json_items;

// Gives false at the closing bracket, or after a failure. If the value is a list or an object, the
// caller goes through it, or skips it, before asking for the next.
bool ts_json_next(ts_json *json, ts_json_items *items);

// Passes over the rest of a value that lies inside `depth` others.
ts_status ts_json_skip(ts_json *json, ts_json_kind kind, int depth);

// Writes a string's text, which is at most as long as the token, and gives its length.
size_t ts_json_unescape(const ts_json_token *string, char *text);

// Whether a string starts as 2020-01-31 does, and is a time.
bool ts_json_is_time(const char *text, size_t length);

// Whether it is "NaN", "Infinity" or "-Infinity", as those are written where JSON is strict.
bool ts_json_is_nonfinite(const char *text, size_t length);

#endif
