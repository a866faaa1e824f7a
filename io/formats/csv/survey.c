// The first pass: counting what the cells of each column could be. The rows are gathered in
// batches, and the threads share out the columns of each, since no column depends on another.
#include <ctype.h>
#include <string.h>

#include "base/heap.h"
#include "base/threads.h"
#include "io/formats/csv/csv.h"
#include "tensor/core/datetime.h"

enum { BATCH_CELLS = 1 << 17 };

typedef struct {
    const ts_csv_body *body;
    ts_csv_counts *counts;
    ts_csv_draft *drafts;
    ts_csv_cell *cells; // `room` for each column
    int64_t *lines;
    int64_t room, first, rows; // of the batch
} survey;

static void keep_first(ts_csv_example *kept, ts_csv_cell cell, int64_t line) {
    if (kept->line)
        return;
    *kept = (ts_csv_example){
        .length = TS_MIN(cell.length, TS_CSV_EXAMPLE_BYTES), .quoted = cell.quoted, .line = line};
    memcpy(kept->start, cell.start, kept->length);
}

static bool is_beyond_float(const ts_csv_number *n) {
    return n->is_integer && (n->too_long || n->magnitude > UINT64_C(1) << 53);
}

static inline void count_number(ts_csv_number_counts *counts, const ts_csv_number *n) {
    counts->numbers++;
    counts->integers += n->is_integer;
    counts->marked += n->marked;
    counts->could_group += n->could_group;
    counts->grouped += n->grouped;
    counts->perhaps_codes += n->perhaps_code;
    counts->negative += n->negative;
    if (!is_beyond_float(n))
        return;
    counts->beyond_float++;
    counts->beyond_int64 += n->too_long || n->magnitude > (uint64_t)INT64_MAX + n->negative;
    counts->beyond_uint64 += n->too_long;
    counts->rounded += !n->too_long && (n->magnitude >> __builtin_ctzll(n->magnitude)) >> 53;
}

static bool survey_with_comma(ts_csv_counts *counts, ts_csv_cell cell, int64_t line,
                              bool with_point) {
    ts_csv_number number;
    if (!ts_csv_parse_number(cell, ',', &number) || number.code)
        return false;
    count_number(&counts->with_comma, &number);
    if (is_beyond_float(&number))
        keep_first(&counts->long_integer, cell, line);
    if (with_point || number.perhaps_code)
        keep_first(&counts->doubtful_number, cell, line);
    return true;
}

// Each survey_ function gives whether the cell is of its kind, and then describes the value.
static bool survey_number(ts_csv_counts *counts, ts_csv_cell cell, int64_t line,
                          ts_csv_value *value) {
    ts_csv_number *number = &value->number;
    if (!ts_csv_parse_number(cell, '.', number))
        return !isalpha((unsigned char)*cell.start) && survey_with_comma(counts, cell, line, false);
    if (number->code) {
        counts->codes++;
        return false;
    }
    value->kind = TS_CSV_NUMBER;
    count_number(&counts->with_point, number);
    if (is_beyond_float(number))
        keep_first(&counts->long_integer, cell, line);
    if (!number->marked && !number->grouped)
        count_number(&counts->with_comma, number);
    else if (!number->marked || number->could_group)
        survey_with_comma(counts, cell, line, true);
    return true;
}

static bool survey_time(ts_csv_counts *counts, ts_csv_cell cell, int64_t line,
                        ts_csv_value *value) {
    ts_csv_time time = {0};
    bool is_nat = ts_csv_is_word(cell, "nat");
    if (!is_nat && !ts_csv_parse_time(cell, &time))
        return false;
    if (time.day_first == time.month_first) {
        value->kind = TS_CSV_TIME;
        value->time = is_nat ? TS_NOT_A_TIME : time.day_first;
    }
    bool day_first = time.day_first != TS_NOT_A_TIME;
    bool month_first = time.month_first != TS_NOT_A_TIME;
    bool two_readings = day_first && month_first && time.day_first != time.month_first;
    counts->times++;
    counts->day_first += day_first;
    counts->month_first += month_first;
    counts->two_readings += two_readings;
    counts->short_years += time.short_year;
    counts->dotted += time.dotted;
    if (two_readings || time.short_year || day_first != month_first)
        keep_first(&counts->doubtful_time, cell, line);
    return true;
}

static bool survey_bool(ts_csv_counts *counts, ts_csv_cell cell) {
    bool is_bool = ts_csv_is_word(cell, "true") || ts_csv_is_word(cell, "false");
    counts->bools += is_bool;
    return is_bool;
}

static bool survey_complex(ts_csv_counts *counts, ts_csv_cell cell) {
    double parts[2];
    bool is_complex = ts_csv_parse_complex(cell, parts);
    counts->complexes += is_complex;
    return is_complex;
}

static void survey_value(ts_csv_counts *counts, ts_csv_cell cell, int64_t line,
                         ts_csv_value *value) {
    value->kind = TS_CSV_CODE; // which stands for anything that a draft does not take
    // No cell is both a time and a number, so the likelier is tried first.
    bool expects_time = counts->times > 0;
    bool is_time = expects_time && survey_time(counts, cell, line, value);
    if (!is_time && survey_number(counts, cell, line, value)) {
        keep_first(&counts->not_time, cell, line);
        return;
    }
    keep_first(&counts->not_number, cell, line);
    if (is_time || (!expects_time && survey_time(counts, cell, line, value)))
        return;
    keep_first(&counts->not_time, cell, line);
    if (!survey_bool(counts, cell) && !survey_complex(counts, cell))
        value->kind = TS_CSV_TEXT;
}

static ts_status survey_column(const survey *s, int64_t column, ts_csv_counts *counts) {
    ts_csv_draft *draft = &s->drafts[column];
    ts_csv_value value;
    for (int64_t row = 0; row < s->rows; row++) {
        ts_csv_cell cell = s->cells[column * s->room + row], trimmed = ts_csv_trim(cell);
        counts->quoted += cell.quoted && !memchr(cell.start, s->body->csv.delimiter, cell.length);
        value.cell = cell;
        if (ts_csv_is_missing(trimmed)) {
            value.kind = TS_CSV_MISSING;
            counts->missing++;
        } else {
            counts->values++;
            counts->bare += !cell.quoted;
            survey_value(counts, trimmed, s->lines[row], &value);
        }
        if (draft->room > 0)
            TS_TRY(ts_csv_draft_add(draft, s->first + row, &value));
    }
    return TS_OK;
}

static ts_status survey_columns(void *context, int64_t begin, int64_t end) {
    const survey *s = context;
    for (int64_t column = begin; column < end; column++)
        TS_TRY(survey_column(s, column, &s->counts[column]));
    return TS_OK;
}

static ts_status survey_batch(void *context) {
    survey *s = context;
    ts_status status = ts_parallel_for(s->body->columns, ts_grain(8 * s->rows), survey_columns, s);
    s->first += s->rows;
    s->rows = 0;
    return status;
}

static ts_status add_row(void *context, const ts_csv_row *row, int64_t index) {
    survey *s = context;
    int64_t place = index - s->first;
    for (int64_t column = 0; column < s->body->columns; column++)
        s->cells[column * s->room + place] = row->cells[column];
    s->lines[place] = row->line;
    s->rows++;
    return s->rows == s->room ? survey_batch(s) : TS_OK;
}

ts_status ts_csv_survey(ts_csv_body *body, ts_csv_counts *counts, ts_csv_draft *drafts) {
    survey s = {body, counts, drafts, .room = BATCH_CELLS / TS_MAX(body->columns, 1) + 1};
    s.cells = ts_heap_alloc((size_t)(s.room * body->columns) + 1, sizeof *s.cells);
    s.lines = s.cells ? ts_heap_alloc((size_t)s.room, sizeof *s.lines) : NULL;
    ts_status status =
        s.lines ? ts_csv_walk(body, &(ts_csv_visitor){add_row, survey_batch, &s}) : TS_FAILED;
    free(s.cells);
    free(s.lines);
    return status;
}
