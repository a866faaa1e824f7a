#include "io/text/utf8.h"

static size_t length_of(uint32_t point) {
    if (point < 0x80)
        return 1;
    if (point < 0x800)
        return 2;
    if (point < 0x10000)
        return 3;
    return point < 0x110000 ? 4 : 0;
}

// 0 for a byte that starts no character.
static size_t length_from(unsigned char first) {
    if (first < 0x80)
        return 1;
    if (first < 0xc0 || first >= 0xf8)
        return 0;
    if (first < 0xe0)
        return 2;
    return first < 0xf0 ? 3 : 4;
}

size_t ts_utf8_encode(uint32_t point, char *bytes) {
    static const unsigned char marks[] = {0, 0, 0xc0, 0xe0, 0xf0};
    size_t length = length_of(point);
    for (size_t i = length; i > 1; i--, point >>= 6)
        bytes[i - 1] = (char)(0x80 | (point & 0x3f));
    bytes[0] = (char)(marks[length] | point);
    return length;
}

size_t ts_utf8_decode(const char *bytes, size_t length, uint32_t *point) {
    unsigned char first = (unsigned char)bytes[0];
    size_t count = length_from(first);
    if (count == 0 || count > length)
        return 0;
    *point = count == 1 ? first : first & (0x7fU >> count);
    for (size_t i = 1; i < count; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *point = *point << 6 | (bytes[i] & 0x3f);
    }
    return length_of(*point) == count ? count : 0;
}
