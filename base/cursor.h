// Reading a text from left to right. Each function moves *at past what it takes, and gives whether
// that was there.
#ifndef TS_CURSOR_H
#define TS_CURSOR_H

#include <ctype.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static inline bool ts_take_char(const char **at, const char *one_of) {
    bool found = **at && strchr(one_of, **at);
    *at += found;
    return found;
}

static inline bool ts_take_digits(const char **at, int most, int64_t *value) {
    int count = 0;
    for (*value = 0; count < most && isdigit((unsigned char)**at); count++)
        *value = *value * 10 + *(*at)++ - '0';
    return count > 0;
}

#endif
