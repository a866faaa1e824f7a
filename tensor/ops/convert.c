#include "tensor/ops/convert.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/interrupt.h"
#include "tensor/core/half.h"
#include "tensor/core/text.h"
#include "tensor/ops/copy.h"

typedef union {
    bool truth;
    int64_t integer;
    uint64_t natural;
    double parts[2];
} value;

// The dtype through which text passes on its way to or from `dtype`.
static ts_dtype widest(ts_dtype dtype) {
    static const ts_dtype by_kind[] = {
        [TS_KIND_BOOL] = TS_BOOL,          [TS_KIND_UNSIGNED] = TS_UINT64,
        [TS_KIND_SIGNED] = TS_INT64,       [TS_KIND_FLOAT] = TS_FLOAT64,
        [TS_KIND_COMPLEX] = TS_COMPLEX128, [TS_KIND_NARROW] = TS_FLOAT64,
        [TS_KIND_STRING] = TS_STRING,      [TS_KIND_DATETIME] = TS_DATETIME,
    };
    return by_kind[ts_dtype_kind(dtype)];
}

static double rounded_to(ts_dtype dtype, double number) {
    if (dtype == TS_FLOAT16)
        return ts_float16_widen(ts_float16_narrow(ts_float_round_to_odd(number)));
    if (dtype == TS_BFLOAT16)
        return ts_bfloat16_widen(ts_bfloat16_narrow(ts_float_round_to_odd(number)));
    return dtype == TS_FLOAT32 ? (float)number : number;
}

enum { TEXT_SIZE = 80 };

static int format_float(char *text, double number, ts_dtype dtype) {
    if (!isfinite(number))
        return sprintf(text, "%s", isnan(number) ? "nan" : number < 0 ? "-inf" : "inf");
    int digits = 0, length;
    do
        length = sprintf(text, "%.*e", digits++, number);
    while (digits < 17 && rounded_to(dtype, strtod(text, NULL)) != number);
    int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16)
        return length;
    return sprintf(text, "%.*f", TS_MAX(digits - 1 - exponent, 1), strtod(text, NULL));
}

static int format_complex(char *text, const double *parts, ts_dtype dtype) {
    int length = format_float(text, parts[0], dtype);
    text[length++] = parts[1] < 0 ? '-' : '+';
    length += format_float(text + length, fabs(parts[1]), dtype);
    text[length++] = 'j';
    return length;
}

static int format(char *text, const value *v, const ts_tensor *x) {
    switch (widest(x->dtype)) {
    case TS_BOOL:
        return sprintf(text, "%s", v->truth ? "true" : "false");
    case TS_INT64:
        return sprintf(text, "%" PRId64, v->integer);
    case TS_UINT64:
        return sprintf(text, "%" PRIu64, v->natural);
    case TS_COMPLEX128:
        return format_complex(text, v->parts, ts_dtype_real(x->dtype));
    case TS_DATETIME:
        return sprintf(text, "%s", ts_datetime_format(x->calendar, v->integer).text);
    default:
        return format_float(text, v->parts[0], x->dtype);
    }
}

static ts_status format_all(const ts_tensor *out, const ts_tensor *wide, const ts_tensor *x) {
    size_t size = (size_t)ts_dtype_size(wide->dtype);
    for (int64_t i = 0; i < x->size; i++) {
        char text[TEXT_SIZE];
        value v = {0};
        memcpy(&v, wide->data + (size_t)i * size, size);
        TS_TRY(ts_text_set(out, i, text, (size_t)format(text, &v, x)));
        if (i % 4096 == 4095)
            TS_TRY(ts_interrupt_check());
    }
    return TS_OK;
}

static char *parse_complex(const char *text, double *parts) {
    char *end;
    parts[0] = strtod(text, &end);
    if (end > text && *end == 'j') {
        parts[1] = parts[0];
        parts[0] = 0;
        return end + 1;
    }
    if (end == text || (*end != '+' && *end != '-'))
        return end;
    parts[1] = strtod(end, &end);
    return *end == 'j' ? end + 1 : NULL;
}

static char *parse_integer(const char *text, ts_dtype dtype, value *v) {
    char *end;
    errno = 0;
    if (dtype == TS_UINT64)
        v->natural = strtoull(text, &end, 10);
    else
        v->integer = strtoll(text, &end, 10);
    bool fits = dtype == TS_UINT64 ? !strchr(text, '-') : ts_dtype_holds(dtype, v->integer);
    return fits && !errno ? end : NULL;
}

static ts_status parse(const ts_text *element, ts_dtype dtype, ts_calendar calendar, value *v) {
    const char *text = ts_text_bytes(element), *last = text + ts_text_length(element);
    char *end = NULL;
    if (text + strlen(text) != last)
        return ts_fail("cannot read '%.60s' as %s: a zero byte follows it", text,
                       ts_dtype_name(dtype));
    if (dtype == TS_DATETIME)
        return ts_datetime_parse(calendar, text, &v->integer);
    if (dtype == TS_BOOL) {
        v->truth = !strcasecmp(text, "true") || !strcmp(text, "1");
        if (v->truth || !strcasecmp(text, "false") || !strcmp(text, "0"))
            return TS_OK;
    } else if (ts_dtype_is_integer(dtype)) {
        end = parse_integer(text, dtype, v);
    } else if (widest(dtype) == TS_COMPLEX128) {
        end = parse_complex(text, v->parts);
    } else {
        v->parts[0] = strtod(text, &end);
    }
    while (end && end > text && isspace((unsigned char)*end))
        end++;
    if (end != last || end == text)
        return ts_fail("cannot read '%.60s' as %s", text, ts_dtype_name(dtype));
    return TS_OK;
}

static ts_status parse_all(const ts_tensor *wide, const ts_tensor *strings, ts_dtype dtype) {
    size_t size = (size_t)ts_dtype_size(wide->dtype);
    for (int64_t i = 0; i < strings->size; i++) {
        value v = {0};
        TS_TRY(parse(ts_text_at(strings, i), dtype, wide->calendar, &v));
        memcpy(wide->data + (size_t)i * size, &v, size);
    }
    return TS_OK;
}

ts_tensor *ts_convert_text(const ts_tensor *x, ts_dtype dtype, ts_calendar calendar) {
    if (!x)
        return NULL;
    if (ts_tensor_device(x) == &ts_meta)
        return ts_tensor_new(&ts_meta, dtype, &x->shape);
    ts_temps t = {0};
    ts_count_fallback(ts_tensor_device(x), "converting strings");
    ts_tensor *wide =
        ts_temp(&t, ts_arrange(ts_temp(&t, ts_to_device(x, &ts_cpu)), widest(x->dtype), NULL));
    ts_tensor *out = wide ? ts_temp(&t, ts_tensor_new(&ts_cpu, widest(dtype), &x->shape)) : NULL;
    if (!out)
        return ts_temps_end(&t, NULL);
    out->calendar = (uint8_t)calendar;
    ts_status status = dtype == TS_STRING ? format_all(out, wide, x) : parse_all(out, wide, dtype);
    return ts_temps_end(
        &t, status ? NULL : ts_to_device(ts_temp(&t, ts_cast(out, dtype)), ts_tensor_device(x)));
}
