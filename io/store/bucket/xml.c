#include "io/store/bucket/xml.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool ts_xml_next(ts_bytes *rest, const char *name, ts_bytes *inside) {
    char opening[64], closing[64];
    size_t length = (size_t)snprintf(opening, sizeof opening, "<%s>", name);
    snprintf(closing, sizeof closing, "</%s>", name);
    char *start = rest->size ? memmem(rest->data, rest->size, opening, length) : NULL;
    if (!start)
        return false;
    char *end = rest->data + rest->size;
    start += length;
    char *stop = memmem(start, (size_t)(end - start), closing, length + 1);
    if (!stop)
        return false;
    *inside = (ts_bytes){start, (size_t)(stop - start)};
    *rest = (ts_bytes){stop, (size_t)(end - stop)};
    return true;
}

// What stands between & and ; as a code point, or 0.
static unsigned long entity_value(const char *name, size_t length) {
    static const struct {
        const char *name;
        unsigned char value;
    } known[] = {{"amp", '&'}, {"lt", '<'}, {"gt", '>'}, {"quot", '"'}, {"apos", '\''}};
    for (int i = 0; i < TS_COUNT(known); i++)
        if (strlen(known[i].name) == length && memcmp(name, known[i].name, length) == 0)
            return known[i].value;
    if (*name != '#')
        return 0;
    return name[1] == 'x' ? strtoul(name + 2, NULL, 16) : strtoul(name + 1, NULL, 10);
}

static size_t put_utf8(char *to, unsigned long code) {
    if (code < 0x80) {
        *to = (char)code;
        return 1;
    }
    size_t count = 2 + (code >= 0x800) + (code >= 0x10000);
    for (size_t i = count - 1; i > 0; i--, code >>= 6)
        to[i] = (char)(0x80 | (code & 0x3F));
    to[0] = (char)(0xF00 >> count | code);
    return count;
}

bool ts_xml_text(ts_bytes within, const char *name, char *text, size_t room) {
    ts_bytes inside;
    size_t size = 0;
    *text = 0;
    if (!ts_xml_next(&within, name, &inside))
        return true;
    for (const char *at = inside.data, *end = at + inside.size; at < end; text[size] = 0) {
        if (size + 5 > room)
            return false;
        const char *stop = *at == '&' ? memchr(at, ';', (size_t)TS_MIN(end - at, 12)) : NULL;
        unsigned long code = stop ? entity_value(at + 1, (size_t)(stop - at - 1)) : 0;
        if (code > 0 && code <= 0x10FFFF) {
            size += put_utf8(text + size, code);
            at = stop + 1;
        } else {
            text[size++] = *at++;
        }
    }
    return true;
}
