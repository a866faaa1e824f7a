// Values that are kept during the survey, so that a plain table needs no second pass. A column's
// first value decides what its draft holds, and a value of another kind gives the draft up.
#include <math.h>

#include "io/formats/csv/csv.h"
#include "tensor/core/datetime.h"
#include "tensor/core/device.h"

static ts_status give_up(ts_csv_draft *draft) {
    ts_tensor_release(*draft->values);
    *draft->values = NULL;
    draft->room = 0;
    return TS_OK;
}

static ts_status start(ts_csv_draft *draft, ts_dtype dtype) {
    if (*draft->values)
        return TS_OK;
    return ts_tensor_replace(draft->values, ts_tensor_new(&ts_cpu, dtype, TS_SHAPE(draft->room)));
}

// Integers are widened to floats in place. Whether that may be used is for the counts to say.
static void widen(ts_tensor *x, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        int64_t as_integer;
        memcpy(&as_integer, x->data + 8 * i, sizeof as_integer);
        double value = (double)as_integer;
        memcpy(x->data + 8 * i, &value, sizeof value);
    }
    x->dtype = TS_FLOAT64;
}

static ts_status add_float(ts_csv_draft *draft, int64_t index, double value) {
    TS_TRY(start(draft, TS_FLOAT64));
    ts_tensor *x = *draft->values;
    if (x->dtype == TS_INT64)
        widen(x, index);
    if (x->dtype != TS_FLOAT64)
        return give_up(draft);
    TS_ELEMENTS(double, x)[index] = value;
    return TS_OK;
}

static ts_status add_number(ts_csv_draft *draft, int64_t index, const ts_csv_number *n) {
    bool is_int64 = n->is_integer && !n->too_long && n->magnitude <= INT64_MAX;
    if (!is_int64 || (n->negative && n->magnitude == 0) ||
        (*draft->values && (*draft->values)->dtype != TS_INT64))
        return add_float(draft, index, ts_csv_number_value(n));
    TS_TRY(start(draft, TS_INT64));
    int64_t magnitude = (int64_t)n->magnitude;
    TS_ELEMENTS(int64_t, *draft->values)[index] = n->negative ? -magnitude : magnitude;
    return TS_OK;
}

static ts_status add_time(ts_csv_draft *draft, int64_t index, int64_t time) {
    TS_TRY(start(draft, TS_DATETIME));
    if ((*draft->values)->dtype != TS_DATETIME)
        return give_up(draft);
    TS_ELEMENTS(int64_t, *draft->values)[index] = time;
    return TS_OK;
}

// A column of texts mostly has a few labels over and over, and its elements can share their bytes.
static ts_status add_text(ts_csv_draft *draft, int64_t index, ts_csv_cell cell) {
    const ts_tensor *x = *draft->values;
    if (cell.length == 0 ||
        (cell.quoted && (*cell.start == '\'' || memchr(cell.start, '"', cell.length))))
        return ts_csv_set_text(x, index, cell);
    const unsigned char *bytes = (const unsigned char *)cell.start;
    size_t hash =
        cell.length + 3U * bytes[0] + 5U * bytes[cell.length / 2] + 7U * bytes[cell.length - 1];
    const ts_text **recent = &draft->recent[hash % TS_CSV_RECENT_TEXTS];
    if (*recent && (*recent)->length == cell.length &&
        !memcmp((*recent)->bytes, bytes, cell.length)) {
        TS_ELEMENTS(const ts_text *, x)[index] = *recent;
        return TS_OK;
    }
    TS_TRY(ts_text_set(x, index, cell.start, cell.length));
    *recent = ts_text_at(x, index);
    return TS_OK;
}

ts_status ts_csv_draft_add(ts_csv_draft *draft, int64_t index, const ts_csv_value *value) {
    if (index >= draft->room)
        return give_up(draft);
    if (value->kind == TS_CSV_TEXT)
        TS_TRY(start(draft, TS_STRING));
    ts_dtype dtype = *draft->values ? (*draft->values)->dtype : TS_NO_DTYPE;
    if (dtype == TS_STRING)
        return add_text(draft, index, value->cell);
    if (value->kind == TS_CSV_NUMBER)
        return add_number(draft, index, &value->number);
    if (value->kind == TS_CSV_TIME)
        return add_time(draft, index, value->time);
    if (value->kind != TS_CSV_MISSING)
        return give_up(draft);
    if (dtype == TS_DATETIME)
        return add_time(draft, index, TS_NOT_A_TIME);
    return add_float(draft, index, NAN);
}

int64_t ts_csv_draft_room(const ts_csv_body *body) {
    const ts_csv *csv = &body->csv;
    int64_t lines = body->file.lines, bytes = body->file.to - body->file.from;
    if (!body->file.blob) {
        lines = 1;
        bytes = csv->end - csv->at;
        for (const char *at = csv->at; (at = memchr(at, '\n', (size_t)(csv->end - at))); at++)
            lines++;
    }
    // Full rows take a byte for each cell. With less, most lines are blank or short.
    return lines - 1 <= bytes / TS_MAX(body->columns, 1) ? lines : 0;
}
