#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/heap.h"
#include "io/formats/csv/csv.h"
#include "io/formats/json/table.h"
#include "tensor/core/device.h"
#include "tensor/core/text.h"

static bool is_word(const ts_json_token *token, const char *word) {
    return token->length == strlen(word) && memcmp(token->start, word, token->length) == 0;
}

static bool is_blank(const ts_json_token *token) {
    return token->length == 0 || is_word(token, "NaT");
}

static bool parse_number(const ts_json_token *token, ts_csv_number *n) {
    return token->length <= TS_CSV_LONGEST_VALUE &&
           ts_csv_parse_number((ts_csv_cell){token->start, (uint32_t)token->length}, '.', n) &&
           !n->grouped;
}

static void count_integer(const ts_csv_number *n, ts_json_counts *counts) {
    counts->integers++;
    counts->negative += n->negative && n->magnitude > 0;
    if (!n->too_long && n->magnitude <= UINT64_C(1) << 53)
        return;
    counts->beyond_float++;
    counts->beyond_int64 += n->too_long || n->magnitude > (uint64_t)INT64_MAX + n->negative;
    counts->beyond_uint64 += n->too_long;
    counts->rounded += !n->too_long && n->magnitude >> __builtin_ctzll(n->magnitude) >> 53 != 0;
}

// A string with an escape in it is always text, which lets a writer say so.
static void count_string(const ts_json_token *value, ts_json_counts *counts) {
    bool may_be_times = counts->strings++ == counts->times + counts->blanks;
    if (value->has_escapes)
        return;
    if (is_blank(value))
        counts->blanks++;
    else if (ts_json_is_nonfinite(value->start, value->length))
        counts->nonfinite++;
    else if (may_be_times)
        counts->times += ts_json_is_time(value->start, value->length);
}

ts_status ts_json_count(const ts_json *json, const ts_json_token *value, ts_json_counts *counts) {
    ts_csv_number n;
    if (value->kind == TS_JSON_NULL || (value->kind == TS_JSON_NUMBER && *value->start == 'N'))
        return TS_OK; // Python writes NaN for what is missing in a column of any kind
    counts->values++;
    if (value->kind == TS_JSON_BOOL)
        counts->bools++;
    else if (value->kind == TS_JSON_STRING)
        count_string(value, counts);
    else if (!parse_number(value, &n) || n.code)
        return ts_json_fail(&(ts_json){json->start, value->start, json->end},
                            "a number is misspelt, or too large for a float");
    else if (n.is_integer && !n.infinite)
        count_integer(&n, counts);
    else
        counts->floats++;
    return TS_OK;
}

static ts_dtype widest(ts_dtype dtype) {
    if (ts_dtype_is_integer(dtype))
        return dtype == TS_UINT64 ? TS_UINT64 : TS_INT64;
    if (dtype == TS_BOOL || dtype == TS_DATETIME || dtype == TS_STRING)
        return dtype;
    return TS_FLOAT64;
}

ts_tensor *ts_json_blank(ts_dtype dtype, ts_calendar calendar, const ts_shape *shape) {
    ts_tensor *x = ts_tensor_new(&ts_cpu, widest(dtype), shape);
    if (x && x->dtype == TS_FLOAT64) {
        for (int64_t i = 0; i < x->size; i++)
            TS_ELEMENTS(double, x)[i] = NAN;
    } else if (x && x->dtype == TS_DATETIME) {
        x->calendar = (uint8_t)calendar;
        for (int64_t i = 0; i < x->size; i++)
            TS_ELEMENTS(int64_t, x)[i] = TS_NOT_A_TIME;
    } else if (x && x->dtype != TS_STRING && x->size > 0) {
        memset(x->data, 0, ts_tensor_bytes(x));
    }
    return x;
}

static ts_status set_text(const ts_json_token *value, const ts_tensor *x, int64_t index) {
    if (!value->has_escapes)
        return ts_text_set(x, index, value->start, value->length);
    char *text = ts_heap_text(value->start, value->length);
    ts_status status =
        text ? ts_text_set(x, index, text, ts_json_unescape(value, text)) : TS_FAILED;
    free(text);
    return status;
}

static bool read_float(const ts_json_token *value, double *real) {
    ts_csv_number n;
    if (value->kind == TS_JSON_BOOL)
        *real = *value->start == 't';
    else if (parse_number(value, &n))
        *real = ts_csv_number_value(&n);
    else
        return value->length == 0 || is_word(value, "NaN");
    return true;
}

// Gives the bits, which serve for both int64 and uint64.
static bool read_integer(const ts_json_token *value, ts_dtype dtype, uint64_t *bits) {
    ts_csv_number n = {.magnitude = *value->start == 't', .integral = true};
    if ((value->kind != TS_JSON_BOOL && !parse_number(value, &n)) || !n.integral || n.too_long)
        return false;
    *bits = n.negative ? 0 - n.magnitude : n.magnitude;
    if (dtype == TS_UINT64)
        return !n.negative || n.magnitude == 0;
    return n.magnitude <= (uint64_t)INT64_MAX + n.negative && ts_dtype_holds(dtype, (int64_t)*bits);
}

// A number stays a count, and only the caller knows of what.
static bool read_time(const ts_json_token *value, ts_calendar calendar, int64_t *time) {
    char text[sizeof(ts_datetime_text)];
    if (value->kind == TS_JSON_NUMBER)
        return read_integer(value, TS_INT64, (uint64_t *)time);
    if (value->length >= sizeof text)
        return false;
    text[ts_json_unescape(value, text)] = '\0';
    return is_blank(value) || ts_datetime_parse(calendar, text, time) == TS_OK;
}

static bool read_value(const ts_json_token *value, ts_dtype dtype, const ts_tensor *x,
                       int64_t index) {
    switch (x->dtype) {
    case TS_FLOAT64:
        return read_float(value, TS_ELEMENTS(double, x) + index);
    case TS_DATETIME:
        return read_time(value, x->calendar, TS_ELEMENTS(int64_t, x) + index);
    case TS_BOOL:
        TS_ELEMENTS(bool, x)[index] = is_word(value, "true") || is_word(value, "1");
        return TS_ELEMENTS(bool, x)[index] || is_word(value, "false") || is_word(value, "0");
    default:
        return read_integer(value, dtype, TS_ELEMENTS(uint64_t, x) + index);
    }
}

ts_status ts_json_set(const ts_json *json, const ts_json_token *value, ts_dtype dtype,
                      const ts_tensor *x, int64_t index) {
    if (value->kind == TS_JSON_NULL || (value->kind == TS_JSON_NUMBER && *value->start == 'N'))
        return TS_OK;
    if (dtype == TS_STRING)
        return set_text(value, x, index);
    if (read_value(value, dtype, x, index))
        return TS_OK;
    char problem[128];
    snprintf(problem, sizeof problem, "'%.*s' cannot be read as %s", (int)TS_MIN(value->length, 60),
             value->start, ts_dtype_name(dtype));
    return ts_json_fail(&(ts_json){json->start, value->start, json->end}, problem);
}
