// The grib module, which runs in a helper: see io/helper/helper.h. A question's bytes are one
// message, and its number picks a field of that, or is -1 for a message that ends after its
// headers. Its words are one of these:
//
//   "values"             the field as float32, with NaN where values are missing
//   "places"             the latitudes and the longitudes of the field's points, as float64
//   "level:d name:s"...  those keys as integer, double, string, or list of integers (i, d, s, l).
//                        "stepUnits=13" sets a key for those that follow
#include <eccodes.h>
#include <float.h>
#include <math.h>
#include <unistd.h>

#include "base/bundled.h"
#include "base/heap.h"
#include "base/module.h"
#include "io/helper/helper.h"

enum { INDICATOR_BYTES = 16, BITMAP_SECTION = 6, DATA_SECTION = 7, EARLIER_BITMAP = 254 };

// What ecCodes has logged first for this question, which tells more than its codes do.
static char complaint[256];

static void note_complaint(const codes_context *context, int level, const char *message) {
    (void)context;
    if (!*complaint && (level == GRIB_LOG_ERROR || level == GRIB_LOG_FATAL))
        snprintf(complaint, sizeof complaint, "%.*s", (int)strcspn(message, "\n"), message);
}

static ts_status check(int code) {
    if (code == CODES_SUCCESS)
        return TS_OK;
    return ts_fail("ecCodes cannot read it, so it may be damaged: %s",
                   *complaint ? complaint : codes_get_error_message(code));
}

static size_t length_of(const uint8_t *section) {
    return (size_t)section[0] << 24 | (size_t)section[1] << 16 | (size_t)section[2] << 8 |
           section[3];
}

// In edition 2, a message may repeat its last sections for more fields. Each field has the latest
// of each section, and may refer to the bitmap of an earlier one.
static ts_status find_sections(ts_bytes message, int64_t field, const uint8_t **sections) {
    const uint8_t *at = (uint8_t *)message.data + INDICATOR_BYTES;
    const uint8_t *end = (uint8_t *)message.data + message.size, *bitmap = NULL;
    while (end - at >= 5 && length_of(at) >= 5 && length_of(at) <= (size_t)(end - at) &&
           at[4] <= DATA_SECTION) {
        sections[at[4]] = at;
        if (at[4] == BITMAP_SECTION && length_of(at) > 5 && at[5] == 0)
            bitmap = at;
        if (at[4] == BITMAP_SECTION && length_of(at) > 5 && at[5] == EARLIER_BITMAP) {
            if (!bitmap)
                break;
            sections[BITMAP_SECTION] = bitmap;
        }
        if (at[4] == DATA_SECTION && field-- == 0)
            return TS_OK;
        at += length_of(at);
    }
    return ts_fail("a GRIB message is damaged: its sections do not fit");
}

// A message of that field alone.
static ts_status single_out(ts_bytes message, int64_t field, ts_bytes *single) {
    const uint8_t *sections[DATA_SECTION + 1] = {0};
    TS_TRY(find_sections(message, field, sections));
    single->data = ts_heap_alloc(message.size + 4, 1);
    if (!single->data)
        return TS_FAILED;
    char *at = mempcpy(single->data, message.data, INDICATOR_BYTES);
    for (int i = 1; i <= DATA_SECTION; i++)
        if (sections[i])
            at = mempcpy(at, sections[i], length_of(sections[i]));
    at = mempcpy(at, "7777", 4);
    single->size = (size_t)(at - single->data);
    for (int i = 0; i < 8; i++)
        single->data[INDICATOR_BYTES - 1 - i] = (char)(single->size >> 8 * i);
    return TS_OK;
}

static long integer_or_zero(const codes_handle *h, const char *key) {
    long value;
    return codes_get_long(h, key, &value) == CODES_SUCCESS ? value : 0;
}

// Some grids are scanned as a plough goes, with every other row backwards.
static void straighten_rows(const codes_handle *h, float *values, size_t count) {
    bool is_by_columns = integer_or_zero(h, "jPointsAreConsecutive");
    size_t length = (size_t)integer_or_zero(h, is_by_columns ? "Ny" : "Nx");
    if (!integer_or_zero(h, "alternativeRowScanning") || length == 0 || count % length != 0)
        return;
    for (size_t start = length; start < count; start += 2 * length) {
        for (size_t left = start, right = start + length - 1; left < right; left++, right--) {
            float kept = values[left];
            values[left] = values[right];
            values[right] = kept;
        }
    }
}

static ts_status require_count(const codes_handle *h, size_t expected) {
    size_t count;
    TS_TRY(check(codes_get_size(h, "values", &count)));
    if (count != expected)
        return ts_fail("a GRIB message is damaged: it has %zu values for %zu points", count,
                       expected);
    return TS_OK;
}

static ts_status put_values(codes_handle *h, size_t count, FILE *out) {
    TS_TRY(require_count(h, count));
    TS_TRY(check(codes_set_double(h, "missingValue", FLT_MAX)));
    double *wide = ts_heap_alloc(count, sizeof *wide);
    float *values = wide ? ts_heap_alloc(count, sizeof *values) : NULL;
    size_t given = count;
    ts_status status = TS_FAILED;
    if (values)
        status = check(codes_get_double_array(h, "values", wide, &given));
    if (status == TS_OK && given != count)
        status = ts_fail("a GRIB message is damaged: some of its values are lacking");
    if (status == TS_OK) {
        for (size_t i = 0; i < count; i++)
            values[i] = wide[i] == FLT_MAX ? NAN : (float)wide[i];
        straighten_rows(h, values, count);
        fwrite(values, sizeof *values, count, out);
    }
    free(values);
    free(wide);
    return status;
}

static ts_status put_places(const codes_handle *h, size_t count, FILE *out) {
    TS_TRY(require_count(h, count));
    double *all = ts_heap_zeros(3 * count, sizeof *all);
    if (!all)
        return TS_FAILED;
    ts_status status = check(codes_grib_get_data(h, all, all + count, all + 2 * count));
    fwrite(all, sizeof *all, 2 * count, out);
    free(all);
    return status;
}

static bool put_list(const codes_handle *h, const char *key, FILE *out) {
    size_t count;
    if (codes_get_size(h, key, &count))
        return false;
    long *list = ts_heap_alloc(count + 1, sizeof *list);
    bool has_it = list && codes_get_long_array(h, key, list, &count) == CODES_SUCCESS;
    if (has_it)
        ts_put_bytes(out, list, count * sizeof *list);
    free(list);
    return has_it;
}

static void put_key(const codes_handle *h, const char *key, char type, FILE *out) {
    long integer;
    double number;
    char text[1024];
    size_t size = sizeof text;
    if (type == 'i' && codes_get_long(h, key, &integer) == CODES_SUCCESS)
        ts_put_integer(out, integer);
    else if (type == 'd' && codes_get_double(h, key, &number) == CODES_SUCCESS)
        ts_put_float(out, number);
    else if (type == 's' && codes_get_string(h, key, text, &size) == CODES_SUCCESS)
        ts_put_text(out, text);
    else if (type != 'l' || !put_list(h, key, out))
        ts_put_nil(out);
}

static ts_status put_keys(codes_handle *h, const char *words, FILE *out) {
    while (*words) {
        char key[128];
        size_t length = strcspn(words, ":=");
        snprintf(key, sizeof key, "%.*s", (int)length, words);
        if (words[length] == '=')
            TS_TRY(check(codes_set_long(h, key, strtol(words + length + 1, NULL, 10))));
        else if (words[length] == ':')
            put_key(h, key, words[length + 1], out);
        words += strcspn(words, " ");
        words += strspn(words, " ");
    }
    return TS_OK;
}

static ts_status answer_from(ts_bytes message, const ts_question *q, FILE *out) {
    codes_handle *h = q->number < 0
                          ? codes_handle_new_from_partial_message(NULL, message.data, message.size)
                          : codes_handle_new_from_message(NULL, message.data, message.size);
    if (!h)
        return check(CODES_INVALID_MESSAGE);
    ts_status status;
    if (strcmp(q->words, "values") == 0)
        status = put_values(h, (size_t)q->room / sizeof(float), out);
    else if (strcmp(q->words, "places") == 0)
        status = put_places(h, (size_t)q->room / (2 * sizeof(double)), out);
    else
        status = put_keys(h, q->words, out);
    codes_handle_delete(h);
    return status;
}

// The wheel brings the tables that its own ecCodes can read. Any that the environment names are
// another version's.
__attribute__((constructor)) static void use_bundled_tables(void) {
    char path[PATH_MAX];
    if (ts_bundled_path(path, "share/eccodes/definitions") && access(path, R_OK) == 0)
        setenv("ECCODES_DEFINITION_PATH", path, true);
}

static ts_status answer(const ts_question *q, FILE *out) {
    *complaint = 0;
    grib_context_set_logging_proc(codes_context_get_default(), note_complaint);
    if (q->bytes.size < INDICATOR_BYTES || memcmp(q->bytes.data, "GRIB", 4) != 0)
        return ts_fail("a GRIB message is damaged");
    if (q->number < 0 || q->bytes.data[7] == 1)
        return answer_from(q->bytes, q, out);
    ts_bytes single;
    TS_TRY(single_out(q->bytes, q->number, &single));
    ts_status status = answer_from(single, q, out);
    free(single.data);
    return status;
}

TS_MODULE_EXPORT(ts_helped) = {answer};
