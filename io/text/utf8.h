// UTF-8, one code point at a time.
#ifndef TS_UTF8_H
#define TS_UTF8_H

#include <stddef.h>
#include <stdint.h>

// Writes up to four bytes and gives their number; 0 for a number that is no code point.
size_t ts_utf8_encode(uint32_t point, char *bytes);

// Gives the number of bytes read; 0 when they are not UTF-8.
size_t ts_utf8_decode(const char *bytes, size_t length, uint32_t *point);

#endif
