// Calling a library that a damaged file can crash, or send into a loop.
//
// Such a library is linked to a module that tshell never loads itself. The program `format-helper`
// loads it, in a process of its own, and passes it each question. A question holds all the bytes
// that its answer needs, and the helper remembers nothing. So any helper can take any question,
// several work side by side, and one that is lost is simply replaced.
#ifndef TS_HELPER_H
#define TS_HELPER_H

#include <stdio.h>
#include <string.h>

#include "io/store/blob.h"

typedef enum { TS_HELPER_GRIB, TS_HELPER_MATLAB, TS_HELPER_KINDS } ts_helper_kind;

typedef struct {
    const char *words; // what is wanted, in the module's own terms
    int64_t number;
    int64_t room; // the most that the answer can take. Limits on time and memory follow from it
    ts_bytes bytes;
} ts_question;

// On any thread.
ts_status ts_helper_ask(ts_helper_kind kind, const ts_question *question, ts_bytes *answer);

// On the socket, this comes before the words and the bytes of a question.
typedef struct {
    int64_t number, room, words_size, size;
} ts_question_head;

// And this before an answer, or the message of a failure.
typedef struct {
    int64_t status, size;
} ts_answer_head;

// The table of such a module.
typedef struct {
    ts_status (*answer)(const ts_question *question, FILE *out);
} ts_helped;

// An answer for Lua is a series of values, each after a letter for its type: see
// io/formats/helper.lua.

static inline void ts_put_nil(FILE *out) {
    fputc('n', out);
}

static inline void ts_put_integer(FILE *out, int64_t value) {
    fputc('i', out);
    fwrite(&value, sizeof value, 1, out);
}

static inline void ts_put_float(FILE *out, double value) {
    fputc('d', out);
    fwrite(&value, sizeof value, 1, out);
}

static inline void ts_put_bytes(FILE *out, const void *bytes, size_t size) {
    fputc('s', out);
    fwrite(&(int64_t){(int64_t)size}, sizeof(int64_t), 1, out);
    if (size > 0)
        fwrite(bytes, 1, size, out);
}

static inline void ts_put_text(FILE *out, const char *text) {
    ts_put_bytes(out, text, strlen(text));
}

#endif
