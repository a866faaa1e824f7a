// Walking the rows of data. The survey and the filling share this, so they see the same rows.
#include <math.h>
#include <string.h>

#include "base/heap.h"
#include "base/interrupt.h"
#include "io/formats/csv/csv.h"

// Short rows are padded, so without a bound a small file could ask for any amount of work.
enum { FREE_CELLS = 1000000, CELLS_PER_BYTE = 64 };

static bool is_comment(const ts_csv_body *body, ts_csv csv) {
    while (csv.at < csv.end && *csv.at == ' ')
        csv.at++;
    if (csv.at == csv.end || *csv.at != '#')
        return false;
    bool is_spaced = csv.at + 1 == csv.end || csv.at[1] == ' ' || csv.at[1] == '#';
    if (csv.delimiter == ' ' || (is_spaced && !body->hash_is_data))
        return true;
    // #12, #ff0000 and #N/A are cells, if their row has the table's shape.
    ts_csv_row row = {0};
    if (ts_csv_read_row(&csv, &row) != TS_OK || row.extent > body->columns)
        return is_spaced || !body->hash_is_data;
    return row.width == 1 && body->columns > 1;
}

static bool matches(ts_csv_cell cell, const ts_csv_code *code) {
    if (cell.length == strlen(code->text) && memcmp(cell.start, code->text, cell.length) == 0)
        return true;
    ts_csv_number number;
    if (!(fabs(code->number) < 0x1p53) && !strpbrk(code->text, ".eE"))
        return false; // not a number, or a whole one that only its digits tell from its neighbours
    bool parsed =
        ts_csv_parse_number(cell, '.', &number) || ts_csv_parse_number(cell, ',', &number);
    return parsed && ts_csv_number_value(&number) == code->number;
}

static void blank_missing(const ts_csv_body *body, ts_csv_row *row) {
    for (int64_t i = 0; i < body->columns; i++) {
        bool missing = i >= row->width;
        for (int64_t k = 0; !missing && k < body->missing[i].count; k++)
            missing = matches(ts_csv_trim(row->cells[i]), &body->missing[i].codes[k]);
        if (missing)
            row->cells[i] = (ts_csv_cell){""};
    }
}

static ts_status check_width(ts_csv_body *body, const ts_csv_row *row) {
    // Between runs of spaces, nothing shows which cell is absent.
    bool is_short = row->width < body->columns;
    if (row->extent > body->columns || (is_short && body->csv.delimiter == ' '))
        return ts_fail("line %" PRId64 " has %" PRId64 " cell%s, and the table has %" PRId64
                       ": if it is not part of the table, give skip or footer; else the delimiter",
                       row->line, row->width, row->width == 1 ? "" : "s", body->columns);
    if (is_short && !body->short_line) {
        body->short_line = row->line;
        body->short_width = row->width;
    }
    return TS_OK;
}

static ts_status walk(ts_csv_body *body, ts_csv_row *row, ts_csv_visit *visit, void *context) {
    int64_t empty_line = 0;
    for (ts_csv csv = body->csv; csv.at < csv.end;) {
        TS_TRY(ts_interrupt_check());
        if (is_comment(body, csv)) {
            ts_csv_skip_line(&csv);
            continue;
        }
        TS_TRY(ts_csv_read_row(&csv, row));
        if (row->filled == 0) {
            if (row->width > 1 && !empty_line)
                empty_line = row->line;
            continue;
        }
        if (body->rows * body->columns > FREE_CELLS + CELLS_PER_BYTE * (csv.at - body->csv.at))
            return ts_fail("its rows differ far too much in length");
        TS_TRY(check_width(body, row));
        body->empty_line = empty_line;
        body->has_line_breaks |= csv.line > row->line + 1;
        blank_missing(body, row);
        TS_TRY(visit(context, row, body->rows++));
    }
    return TS_OK;
}

ts_status ts_csv_walk(ts_csv_body *body, ts_csv_visit *visit, void *context) {
    ts_csv_row row = {ts_heap_zeros((size_t)body->columns, sizeof(ts_csv_cell)), body->columns};
    ts_status status = row.cells ? walk(body, &row, visit, context) : TS_FAILED;
    free(row.cells);
    return status;
}
