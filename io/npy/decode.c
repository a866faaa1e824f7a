// Stored elements as a tensor.
#include <string.h>

#include "io/npy/npy.h"
#include "io/utf8.h"
#include "tensor/datetime.h"
#include "tensor/device.h"
#include "tensor/text.h"

static void swap_words(char *bytes, size_t size, size_t word) {
    for (char *at = bytes; at < bytes + size; at += word)
        for (size_t i = 0, j = word - 1; i < j; i++, j--) {
            char first = at[i];
            at[i] = at[j], at[j] = first;
        }
}

// In place, since no code point is longer in UTF-8.
static ts_status narrow_to_utf8(char *bytes, size_t *length) {
    size_t written = 0;
    for (size_t at = 0; at < *length; at += 4) {
        uint32_t point;
        memcpy(&point, bytes + at, 4);
        size_t count = ts_utf8_encode(point, bytes + written);
        if (!count)
            return ts_fail("a string holds %#x, which is no character", point);
        written += count;
    }
    *length = written;
    return TS_OK;
}

static ts_status set_strings(const ts_tensor *x, char *bytes, const ts_npy_header *h) {
    for (int64_t i = 0; i < x->size && h->width; i++, bytes += h->width) {
        size_t length = (size_t)h->width;
        if (h->code == 'U')
            TS_TRY(narrow_to_utf8(bytes, &length));
        while (length && !bytes[length - 1])
            length--;
        TS_TRY(ts_text_set(x, i, bytes, length));
    }
    return TS_OK;
}

static ts_status months_to_time(int64_t *time, int64_t months_each) {
    if (*time < -3000000 / months_each || *time > 3000000 / months_each)
        return ts_fail("a time is out of range");
    int64_t months = *time * months_each, month = (months % 12 + 12) % 12;
    return ts_datetime_of_date(TS_PROLEPTIC_GREGORIAN, 1970 + (months - month) / 12, (int)month + 1,
                               1, time);
}

typedef struct {
    const char *name;
    int64_t months, times, over; // microseconds = count * times / over
} time_unit;

static ts_status convert_times(int64_t *times, int64_t count, const time_unit *unit) {
    bool rounded = false;
    for (int64_t *time = times; time < times + count; time++) {
        if (*time == TS_NOT_A_TIME)
            continue;
        if (unit->months) {
            TS_TRY(months_to_time(time, unit->months));
            continue;
        }
        int64_t rest = *time % unit->over;
        rounded |= rest != 0;
        if (__builtin_mul_overflow(*time / unit->over - (rest < 0), unit->times, time))
            return ts_fail("a time is out of range");
    }
    if (rounded)
        ts_notice("times in %s were rounded down to microseconds", unit->name);
    return TS_OK;
}

static ts_status set_times(const ts_tensor *x, const char *name) {
    static const time_unit units[] = {{"Y", 12},
                                      {"M", 1},
                                      {"W", 0, 7 * TS_DAY, 1},
                                      {"D", 0, TS_DAY, 1},
                                      {"h", 0, 3600 * TS_SECOND, 1},
                                      {"m", 0, 60 * TS_SECOND, 1},
                                      {"s", 0, TS_SECOND, 1},
                                      {"ms", 0, 1000, 1},
                                      {"us", 0, 1, 1},
                                      {"ns", 0, 1, 1000},
                                      {"ps", 0, 1, 1000000},
                                      {"", 0, 1, 1}};
    for (int i = 0; i < TS_COUNT(units); i++)
        if (strcmp(name, units[i].name) == 0)
            return convert_times((int64_t *)(void *)x->data, x->size, &units[i]);
    return ts_fail("cannot read times in units of %s", name);
}

static ts_status fill(const ts_tensor *x, char *bytes, const ts_npy_source *source,
                      const ts_npy_header *h) {
    size_t size = (size_t)(x->size * h->width);
    TS_TRY(source->read(source->context, bytes, size));
    if (h->swapped && h->code != 'S')
        swap_words(bytes, size,
                   h->code == 'U' ? 4 : (size_t)ts_dtype_size(ts_dtype_real(x->dtype)));
    for (size_t i = 0; x->dtype == TS_BOOL && i < size; i++)
        bytes[i] = (char)(bytes[i] != 0);
    if (x->dtype == TS_STRING)
        return set_strings(x, bytes, h);
    return x->dtype == TS_DATETIME ? set_times(x, h->unit) : TS_OK;
}

ts_tensor *ts_npy_read_body(const ts_npy_source *source, const ts_npy_header *header) {
    if (header->dtype == TS_NO_DTYPE)
        return ts_fail_null("cannot read %s", header->note);
    ts_shape stored = header->shape;
    for (int i = 0; header->fortran && i < stored.rank; i++)
        stored.dims[i] = header->shape.dims[stored.rank - 1 - i];
    ts_temps t = {0};
    ts_tensor *x = ts_temp(&t, ts_tensor_new(&ts_cpu, header->dtype, &stored)), *raw = x;
    if (x && x->dtype == TS_STRING)
        raw = ts_temp(&t, ts_tensor_new(&ts_cpu, TS_UINT8, TS_SHAPE(x->size, header->width)));
    if (!raw || fill(x, raw->data, source, header))
        return ts_temps_end(&t, NULL);
    return ts_temps_end(&t, header->fortran ? ts_transpose(x, NULL) : ts_tensor_retain(x));
}
