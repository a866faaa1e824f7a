// A cell as a number, with either decimal mark and the usual ways of parting thousands.
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "io/formats/csv/csv.h"

enum { TELEPHONE_DIGITS = 7, SAFE_DIGITS = 19, EXACT_POWERS = 27, EXPONENT_DIGITS = 4 };

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool starts_with(const char *at, const char *end, const char *text) {
    size_t length = strlen(text);
    return (size_t)(end - at) >= length && memcmp(at, text, length) == 0;
}

static bool are_eight_digits(uint64_t bytes) {
    const uint64_t high = UINT64_C(0xf0f0f0f0f0f0f0f0), zeros = UINT64_C(0x3030303030303030);
    return (bytes & high) == zeros && ((bytes + UINT64_C(0x0606060606060606)) & high) == zeros;
}

// Joins neighbours into numbers of two digits, then of four, then of eight.
static uint64_t value_of_eight(uint64_t bytes) {
    uint64_t ones = bytes & UINT64_C(0x0f0f0f0f0f0f0f0f);
    uint64_t twos = (10 * ones + (ones >> 8)) & UINT64_C(0x00ff00ff00ff00ff);
    uint64_t fours = (100 * twos + (twos >> 16)) & UINT64_C(0x0000ffff0000ffff);
    return (10000 * fours + (fours >> 32)) & UINT32_MAX;
}

// Each take_ function gives the place after what it has added to the number.
static inline const char *take_digits(const char *at, const char *end, ts_csv_number *n) {
    const char *start = at;
    uint64_t digits = n->digits;
    for (; end - at >= 8 && are_eight_digits(ts_csv_eight_bytes(at)); at += 8)
        digits = 100000000 * digits + value_of_eight(ts_csv_eight_bytes(at));
    for (; at < end && is_digit(*at); at++)
        digits = 10 * digits + (uint64_t)(*at - '0');
    n->digits = digits;
    n->digit_count += (int)(at - start);
    return at;
}

static bool has_three_digits(const char *at, const char *end) {
    return end - at >= 3 && is_digit(at[0]) && is_digit(at[1]) && is_digit(at[2]) &&
           (end - at == 3 || !is_digit(at[3]));
}

static bool is_address(uint64_t digits) {
    for (; digits > 0; digits /= 1000)
        if (digits % 1000 > 255)
            return false;
    return true;
}

// Groups of three digits, with the same separator before each.
static const char *take_groups(const char *at, const char *end, ts_csv_number *n) {
    static const char *const separators[] = {",", ".", " ", "'", "\u00a0", "\u202f", "\u2019"};
    int lead = n->digit_count;
    for (int i = 0; i < TS_COUNT(separators) && !n->grouped; i++) {
        const char *separator = separators[i];
        int groups = 0;
        while (starts_with(at, end, separator) && has_three_digits(at + strlen(separator), end)) {
            at = take_digits(at + strlen(separator), end, n);
            groups++;
        }
        bool even_groups = lead == 3 && groups >= 2 && (*separator == '.' || *separator == ' ');
        bool address = groups == 3 && *separator == '.' && is_address(n->digits);
        n->grouped = groups > 0;
        n->perhaps_code = at == end && (even_groups || address);
    }
    return at;
}

static bool is_beyond_uint64(const char *at, const char *end) {
    uint64_t value = 0;
    for (; at < end; at++)
        if (is_digit(*at) && (__builtin_mul_overflow(value, 10, &value) ||
                              __builtin_add_overflow(value, *at - '0', &value)))
            return true;
    return false;
}

static const char *take_fraction(const char *at, const char *end, ts_csv_number *n) {
    const char *stop = take_digits(at, end, n);
    n->exponent = -(int)(stop - at);
    n->marked = true;
    n->is_integer = false;
    while (at < stop && *at == '0')
        at++;
    n->integral = at == stop;
    return stop;
}

// Fortran writes a D for the E, always with a sign.
static bool read_exponent(const char *at, const char *end, ts_csv_number *n) {
    bool fortran = n->marked && (*at == 'D' || *at == 'd');
    if (!fortran && *at != 'e' && *at != 'E')
        return false;
    at++;
    bool has_sign = at < end && (*at == '+' || *at == '-'), negative = has_sign && *at == '-';
    ts_csv_number power = {0};
    if (take_digits(at + has_sign, end, &power) != end || (fortran && !has_sign) ||
        power.digit_count == 0 || power.digit_count > EXPONENT_DIGITS)
        return false;
    n->exponent += negative ? -(int)power.digits : (int)power.digits;
    n->is_integer = false;
    n->integral = false;
    // 12E4567 is a name, since no float is that large.
    return n->exponent + n->digit_count < DBL_MAX_10_EXP || isfinite(ts_csv_number_value(n));
}

bool ts_csv_parse_number(ts_csv_cell cell, char mark, ts_csv_number *n) {
    if (cell.length == 0 || cell.length > TS_CSV_LONGEST_VALUE)
        return false;
    const char *at = cell.start, *end = at + cell.length;
    bool has_plus = *at == '+', has_minus_sign = starts_with(at, end, "\u2212");
    *n = (ts_csv_number){.negative = *at == '-' || has_minus_sign};
    if (has_plus || n->negative)
        at += has_minus_sign ? strlen("\u2212") : 1;
    const char *start = at;
    n->unsigned_part = (ts_csv_cell){start, (uint32_t)(end - start)};
    at = take_digits(at, end, n);
    int lead = n->digit_count;
    if (lead == 0 && (at == end || *at != mark)) {
        n->infinite =
            ts_csv_is_word(n->unsigned_part, "inf") || ts_csv_is_word(n->unsigned_part, "infinity");
        return n->infinite;
    }

    bool can_group = lead >= 1 && lead <= 3 && *start != '0';
    if (can_group && at < end && *at != mark)
        at = take_groups(at, end, n);
    n->is_integer = true;
    n->integral = true;
    n->magnitude = n->digits;
    n->too_long = n->digit_count > SAFE_DIGITS && is_beyond_uint64(start, at);
    if (at < end && *at == mark)
        at = take_fraction(at + 1, end, n);
    n->could_group = can_group && !n->grouped && n->exponent == -3 && at == end;
    if (n->digit_count == 0 || (at < end && !read_exponent(at, end, n)))
        return false;
    bool is_telephone = has_plus && n->is_integer && n->digit_count >= TELEPHONE_DIGITS;
    n->code = (lead > 1 && *start == '0') || is_telephone;
    return true;
}

// strtod takes most of the time of reading a table. If the digits and the power of ten are both
// exact in a long double, one operation rounds correctly to that. Rounding again to a double is
// right too, unless the first result lies just halfway between two doubles.
static bool scale_quickly(uint64_t digits, int exponent, double *value) {
    static const long double powers[EXACT_POWERS + 1] = {
        1e0L,  1e1L,  1e2L,  1e3L,  1e4L,  1e5L,  1e6L,  1e7L,  1e8L,  1e9L,
        1e10L, 1e11L, 1e12L, 1e13L, 1e14L, 1e15L, 1e16L, 1e17L, 1e18L, 1e19L,
        1e20L, 1e21L, 1e22L, 1e23L, 1e24L, 1e25L, 1e26L, 1e27L};
    if (digits <= UINT64_C(1) << 53 && exponent <= 0 && exponent >= -22 && FLT_EVAL_METHOD == 0) {
        *value = (double)digits / (double)powers[-exponent]; // both are exact even in a double
        return true;
    }
    if ((LDBL_MANT_DIG != 64 && LDBL_MANT_DIG != 113) || abs(exponent) > EXACT_POWERS)
        return false;
    long double wide = exponent < 0 ? digits / powers[-exponent] : digits * powers[exponent];
    *value = (double)wide;
    long double mirrored = wide + (wide - *value);
    return wide == *value || (double)mirrored != mirrored;
}

static double scale_with_strtod(const ts_csv_number *n) {
    char plain[TS_CSV_LONGEST_VALUE + sizeof "e-99999"];
    int count = 0;
    for (const char *at = n->unsigned_part.start; count < n->digit_count; at++)
        if (is_digit(*at))
            plain[count++] = *at;
    snprintf(plain + count, sizeof plain - (size_t)count, "e%d", n->exponent);
    return strtod(plain, NULL);
}

double ts_csv_number_value(const ts_csv_number *n) {
    // Zeros in front, as in 0.001, take no room in `digits`.
    int significant = n->digit_count;
    for (const char *at = n->unsigned_part.start; significant > SAFE_DIGITS; at++) {
        if (is_digit(*at) && *at != '0')
            break;
        significant -= *at == '0';
    }
    double value = INFINITY;
    if (!n->infinite &&
        (significant > SAFE_DIGITS || !scale_quickly(n->digits, n->exponent, &value)))
        value = scale_with_strtod(n);
    return n->negative ? -value : value;
}
