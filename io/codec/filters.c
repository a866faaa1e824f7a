#include "io/codec/filters.h"

#include <math.h>
#include <string.h>

#include "tensor/core/half.h"

// A number of any real dtype. An integer has its `bits`, with the sign extended, and the nearest
// `real`; a float has only `real`.
typedef struct {
    bool is_float;
    uint64_t bits;
    double real;
} number;

static bool is_float(ts_dtype dtype) {
    return ts_dtype_kind(dtype) == TS_KIND_FLOAT;
}

static size_t width_of(ts_stored_type type) {
    return (size_t)ts_dtype_size(type.dtype);
}

// Arithmetic in a double that is then rounded so gives what arithmetic in the dtype gives.
static inline double rounded(double real, ts_dtype dtype) {
    if (dtype == TS_FLOAT16)
        return ts_float16_widen(ts_float16_narrow(ts_float_round_to_odd(real)));
    return dtype == TS_FLOAT32 ? (float)real : real;
}

static inline number float_of(double real, ts_dtype dtype) {
    return (number){.is_float = true, .real = rounded(real, dtype)};
}

// Wraps around.
static inline number integer_of(uint64_t bits, ts_dtype dtype) {
    int unused = 64 - 8 * ts_dtype_size(dtype);
    if (ts_dtype_kind(dtype) == TS_KIND_SIGNED) {
        int64_t value = (int64_t)(bits << unused) >> unused;
        return (number){.bits = (uint64_t)value, .real = (double)value};
    }
    bits = dtype == TS_BOOL ? bits != 0 : bits << unused >> unused;
    return (number){.bits = bits, .real = (double)bits};
}

// NumPy's astype.
static inline number convert(number n, ts_dtype dtype) {
    if (is_float(dtype))
        return float_of(n.real, dtype);
    if (!n.is_float)
        return integer_of(n.bits, dtype);
    if (dtype == TS_BOOL)
        return integer_of(n.real != 0, dtype);
    if (n.real >= 0 && n.real < 0x1p64)
        return integer_of((uint64_t)n.real, dtype);
    return integer_of((uint64_t)(n.real < 0 && n.real > -0x1p63 ? (int64_t)n.real : INT64_MIN),
                      dtype);
}

static inline bool same(number a, number b) {
    return a.is_float ? a.real == b.real || (isnan(a.real) && isnan(b.real)) : a.bits == b.bits;
}

// With constant sizes, the copies are single instructions.
static inline void copy_word(void *to, const void *from, size_t width) {
    if (width == 8)
        memcpy(to, from, 8);
    else if (width == 4)
        memcpy(to, from, 4);
    else if (width == 2)
        memcpy(to, from, 2);
    else
        memcpy(to, from, 1);
}

static inline uint64_t in_order(uint64_t bits, ts_stored_type type) {
    return type.swapped ? __builtin_bswap64(bits) >> (64 - 8 * width_of(type)) : bits;
}

static inline number load(const char *elements, size_t index, ts_stored_type type) {
    uint64_t bits = 0;
    copy_word(&bits, elements + index * width_of(type), width_of(type));
    bits = in_order(bits, type);
    number n = {.is_float = true};
    if (type.dtype == TS_FLOAT64)
        memcpy(&n.real, &bits, sizeof bits);
    else if (type.dtype == TS_FLOAT32)
        n.real = ts_float_of_bits((uint32_t)bits);
    else if (type.dtype == TS_FLOAT16)
        n.real = ts_float16_widen((uint16_t)bits);
    else
        n = integer_of(bits, type.dtype);
    return n;
}

// The number is already of that type.
static inline void store(char *elements, size_t index, ts_stored_type type, number n) {
    uint64_t bits = n.bits;
    if (type.dtype == TS_FLOAT64)
        memcpy(&bits, &n.real, sizeof bits);
    else if (type.dtype == TS_FLOAT32)
        bits = ts_float_bits((float)n.real);
    else if (type.dtype == TS_FLOAT16)
        bits = ts_float16_narrow((float)n.real);
    bits = in_order(bits, type);
    copy_word(elements + index * width_of(type), &bits, width_of(type));
}

// Each encoder gives false if the value cannot be stored.

// A float may be rounded to another float. Nothing else may change.
static bool encode_astype(const ts_codec *f, number value, number *stored) {
    *stored = convert(value, f->encoded.dtype);
    if (value.is_float && stored->is_float)
        return isfinite(stored->real) == isfinite(value.real);
    return same(convert(*stored, f->decoded.dtype), value);
}

// NumPy sums in the dtype that holds both, and casts each sum.
static ts_dtype sum_dtype(const ts_codec *f) {
    ts_dtype decoded = f->decoded.dtype, encoded = f->encoded.dtype;
    return is_float(decoded) || is_float(encoded) ? ts_dtype_promote(decoded, encoded) : decoded;
}

static inline number add(number sum, number step, ts_dtype dtype) {
    return sum.is_float ? float_of(sum.real + step.real, dtype)
                        : integer_of(sum.bits + step.bits, dtype);
}

// Steps are taken from the decoder's own sum, so that errors of rounding do not add up.
static bool encode_delta(const ts_codec *f, number value, number *sum, number *stored) {
    ts_dtype dtype = sum_dtype(f);
    if (!sum->is_float)
        *stored = integer_of(value.bits - sum->bits, f->encoded.dtype);
    else if (isfinite(sum->real) || isnan(value.real))
        *stored = convert(float_of(value.real - sum->real, TS_FLOAT64), f->encoded.dtype);
    else
        *stored = convert(integer_of(0, TS_INT64), f->encoded.dtype);
    *sum = add(*sum, *stored, dtype);
    number decoded = convert(*sum, f->decoded.dtype);
    // Floats lose their last digits. After a huge one, such as a fill value, they would lose all.
    double error = fabs(decoded.real - value.real);
    bool is_rounded = value.is_float && stored->is_float && isfinite(error) &&
                      error < fmax(0.5, fabs(value.real) / 100);
    return is_rounded || same(decoded, value);
}

static inline number decode_scaled(const ts_codec *f, number stored) {
    ts_dtype dtype = stored.is_float ? f->encoded.dtype : TS_FLOAT64;
    double real = rounded(stored.real / rounded(f->scale, dtype), dtype);
    return convert(float_of(real + rounded(f->offset, dtype), dtype), f->decoded.dtype);
}

static bool as_count(const ts_codec *f, double count, number *stored) {
    *stored = convert(float_of(count, TS_FLOAT64), f->encoded.dtype);
    return stored->is_float ? isfinite(stored->real) : stored->real == count;
}

// numcodecs computes in the values' own dtype. Where its count does not give the value back, one
// near the exact count may.
static bool encode_scaled(const ts_codec *f, number value, number *stored) {
    if (!isfinite(value.real)) {
        *stored = convert(float_of(value.real * f->scale, TS_FLOAT64), f->encoded.dtype);
        return stored->is_float;
    }
    ts_dtype dtype = f->decoded.dtype;
    double shifted = rounded(value.real - rounded(f->offset, dtype), dtype);
    bool fits = as_count(f, rint(rounded(shifted * rounded(f->scale, dtype), dtype)), stored);
    if (fits && same(decode_scaled(f, *stored), value))
        return true;
    double exact = rint((value.real - f->offset) * f->scale);
    for (int step = -1; step <= 1; step++) {
        number other;
        if (as_count(f, exact + step, &other) && same(decode_scaled(f, other), value)) {
            *stored = other;
            return true;
        }
    }
    return fits;
}

static number first_sum(const ts_codec *f) {
    return convert(float_of(-0.0, TS_FLOAT64), sum_dtype(f));
}

static ts_status encode_numbers(const ts_codec *f, const char *in, char *out, size_t count) {
    number sum = first_sum(f);
    for (size_t i = 0; i < count; i++) {
        number value = load(in, i, f->decoded), before = sum, stored;
        bool fits;
        if (f->kind == TS_CODEC_DELTA)
            fits = encode_delta(f, value, &sum, &stored);
        else if (f->kind == TS_CODEC_SCALE_OFFSET)
            fits = encode_scaled(f, value, &stored);
        else
            fits = encode_astype(f, value, &stored);
        if (!fits && f->kind == TS_CODEC_DELTA)
            return ts_fail("its filter 'delta' cannot store the step from %g to %g as %s",
                           before.real + 0.0, value.real, ts_dtype_name(f->encoded.dtype));
        if (!fits)
            return ts_fail("its filter '%s' cannot store %g as %s", ts_codec_names[f->kind],
                           value.real, ts_dtype_name(f->encoded.dtype));
        store(out, i, f->encoded, stored);
    }
    return TS_OK;
}

static void decode_numbers(ts_codec f, const char *in, char *out, size_t count) {
    ts_dtype dtype = sum_dtype(&f);
    number sum = first_sum(&f);
    for (size_t i = 0; i < count; i++) {
        number n = load(in, i, f.encoded);
        if (f.kind == TS_CODEC_DELTA) {
            sum = add(sum, n, dtype);
            n = sum;
        } else if (f.kind == TS_CODEC_SCALE_OFFSET) {
            n = decode_scaled(&f, n);
        }
        store(out, i, f.decoded, convert(n, f.decoded.dtype));
    }
}

// Categories count from 1, and 0 stands for the empty string.
static ts_status encode_categories(const ts_codec *f, const char *in, char *out, size_t count) {
    size_t width = (size_t)f->width;
    for (size_t i = 0; i < count; i++, in += width) {
        size_t code = f->labels.size / width;
        while (code > 0 && memcmp(f->labels.data + (code - 1) * width, in, width) != 0)
            code--;
        number stored;
        bool is_empty = *in == 0 && memcmp(in, in + 1, width - 1) == 0;
        if ((code == 0 && !is_empty) || !as_count(f, (double)code, &stored))
            return ts_fail("its filter 'categorize' has no label for one of the strings");
        store(out, i, f->encoded, stored);
    }
    return TS_OK;
}

static void decode_categories(const ts_codec *f, const char *in, char *out, size_t count) {
    size_t width = (size_t)f->width;
    for (size_t i = 0; i < count; i++, out += width) {
        uint64_t code = convert(load(in, i, f->encoded), TS_UINT64).bits;
        if (code >= 1 && code <= f->labels.size / width)
            memcpy(out, f->labels.data + (code - 1) * width, width);
        else
            memset(out, 0, width);
    }
}

// The first byte tells how many bits at the end are unused.
static void pack_bits(ts_bytes in, ts_bytes *out) {
    uint8_t *packed = memset(out->data, 0, out->size);
    packed[0] = (uint8_t)(-in.size % 8);
    for (size_t i = 0; i < in.size; i++)
        packed[1 + i / 8] |= (uint8_t)((in.data[i] != 0) << (7 - i % 8));
}

static ts_status unpack_bits(ts_bytes in, ts_bytes *out) {
    const uint8_t *packed = (const uint8_t *)in.data;
    if (in.size == 0 || packed[0] > out->size)
        return ts_fail("its packed bits are damaged");
    out->size -= packed[0];
    for (size_t i = 0; i < out->size; i++)
        out->data[i] = (char)(packed[1 + i / 8] >> (7 - i % 8) & 1);
    return TS_OK;
}

static const char DIGITS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

static void encode_base64(ts_bytes in, ts_bytes *out) {
    const uint8_t *bytes = (const uint8_t *)in.data;
    memset(out->data, '=', out->size);
    for (size_t bit = 0; bit < 8 * in.size; bit += 6) {
        size_t at = bit / 8;
        int pair = bytes[at] << 8 | (at + 1 < in.size ? bytes[at + 1] : 0);
        out->data[bit / 6] = DIGITS[pair >> (10 - bit % 8) & 63];
    }
}

static ts_status decode_base64(ts_bytes in, ts_bytes *out) {
    uint32_t bits = 0;
    out->size = 0;
    for (size_t i = 0; i < in.size && in.data[i] != '='; i++) {
        const char *digit = memchr(DIGITS, in.data[i], sizeof DIGITS - 1);
        if (!digit)
            return ts_fail("its base64 is damaged");
        bits = bits << 6 | (uint32_t)(digit - DIGITS);
        if (i % 4 > 0)
            out->data[out->size++] = (char)(bits >> (6 - 2 * (i % 4)));
    }
    return TS_OK;
}

static size_t decoded_width(const ts_codec *f) {
    return f->kind == TS_CODEC_CATEGORIZE ? (size_t)f->width : width_of(f->decoded);
}

size_t ts_filter_encoded_size(const ts_codec *f, size_t size) {
    if (f->kind == TS_CODEC_PACKBITS)
        return 1 + (size + 7) / 8;
    if (f->kind == TS_CODEC_BASE64)
        return (size + 2) / 3 * 4;
    return size / decoded_width(f) * width_of(f->encoded);
}

size_t ts_filter_decoded_size(const ts_codec *f, size_t size) {
    if (f->kind == TS_CODEC_PACKBITS)
        return size ? 8 * (size - 1) : 0;
    if (f->kind == TS_CODEC_BASE64)
        return 3 * size / 4;
    return size / width_of(f->encoded) * decoded_width(f);
}

static ts_status require_whole_elements(const ts_codec *f, size_t size, size_t width) {
    if (size % width == 0)
        return TS_OK;
    return ts_fail("its filter '%s' does not fit its %zu bytes", ts_codec_names[f->kind], size);
}

ts_status ts_filter_encode(const ts_codec *f, ts_bytes in, ts_bytes *out) {
    out->size = ts_filter_encoded_size(f, in.size);
    if (f->kind == TS_CODEC_PACKBITS || f->kind == TS_CODEC_BASE64) {
        (f->kind == TS_CODEC_PACKBITS ? pack_bits : encode_base64)(in, out);
        return TS_OK;
    }
    TS_TRY(require_whole_elements(f, in.size, decoded_width(f)));
    return (f->kind == TS_CODEC_CATEGORIZE ? encode_categories : encode_numbers)(
        f, in.data, out->data, in.size / decoded_width(f));
}

ts_status ts_filter_decode(const ts_codec *f, ts_bytes in, ts_bytes *out) {
    if (ts_filter_decoded_size(f, in.size) > out->size) {
        out->size = SIZE_MAX;
        return TS_OK;
    }
    out->size = ts_filter_decoded_size(f, in.size);
    if (f->kind == TS_CODEC_PACKBITS)
        return unpack_bits(in, out);
    if (f->kind == TS_CODEC_BASE64)
        return decode_base64(in, out);
    TS_TRY(require_whole_elements(f, in.size, width_of(f->encoded)));
    if (f->kind == TS_CODEC_CATEGORIZE)
        decode_categories(f, in.data, out->data, in.size / width_of(f->encoded));
    else
        decode_numbers(*f, in.data, out->data, in.size / width_of(f->encoded));
    return TS_OK;
}
