// Failures and notices. Nothing below the Lua bindings exits, longjmps or prints: a function that
// fails leaves a message for its thread and returns TS_FAILED or NULL.
#ifndef TS_ERROR_H
#define TS_ERROR_H

#include <stdbool.h>
#include <stddef.h>

#define TS_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define TS_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define TS_MIN(a, b) ((a) < (b) ? (a) : (b))
#define TS_MAX(a, b) ((a) > (b) ? (a) : (b))

enum { TS_MESSAGE_SIZE = 2048 };

typedef enum { TS_OK = 0, TS_FAILED = -1 } ts_status;

// Replaces this thread's message. The old message may be among the arguments.
void ts_error_set(const char *format, ...) TS_PRINTF(1, 2);

// Puts "context: " before this thread's message.
void ts_error_prefix(const char *format, ...) TS_PRINTF(1, 2);

// This thread's last message, valid until its next failure.
const char *ts_error_message(void);

// The failures that callers tell apart. A new message starts as TS_ERROR_OTHER, and a prefix keeps
// the code.
typedef enum {
    TS_ERROR_OTHER,
    TS_ERROR_MISSING,       // nothing is at that path or URL
    TS_ERROR_CHANGED,       // what is there is no longer what was opened
    TS_ERROR_TOO_LARGE,     // it decodes to more than is allowed
    TS_ERROR_FIXED_BATCH,   // the model seems to take only batches of 1
    TS_ERROR_ENCODING,      // the bytes are not text in that encoding
    TS_ERROR_NO_DESCRIPTOR, // too many files are open
    TS_ERROR_LIBRARY,       // in the words of another library
} ts_error_code;

void ts_error_set_code(ts_error_code code);
ts_error_code ts_error_last_code(void);

// Macros, so that the compiler and the analyser see which value comes back.
#define ts_fail(...) (ts_error_set(__VA_ARGS__), TS_FAILED)
#define ts_fail_as(code, ...) (ts_error_set(__VA_ARGS__), ts_error_set_code(code), TS_FAILED)
#define ts_fail_null(...) (ts_error_set(__VA_ARGS__), NULL)
#define ts_fail_within(...) (ts_error_prefix(__VA_ARGS__), TS_FAILED)

// Returns at once on failure. Only for functions that own nothing at that point.
#define TS_TRY(call)          \
    do {                      \
        if ((call) != TS_OK)  \
            return TS_FAILED; \
    } while (0)

// A mishap is a failure of the machine, such as memory that has run out, which says nothing about
// the data. Code that takes a failure for an answer compares their count before and after.
void ts_mishap_add(void);
long ts_mishap_count(void);

// A notice is something that the user should know, though the work goes on. The host decides how
// to show it; without a handler it is dropped.
void ts_notice(const char *format, ...) TS_PRINTF(1, 2);
void ts_notice_set_handler(void (*handler)(const char *text));

#endif
