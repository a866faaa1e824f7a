// Walking the rows of data. The survey and the filling share this, so they see the same rows.
#include <math.h>
#include <string.h>

#include "base/buffer.h"
#include "base/heap.h"
#include "base/interrupt.h"
#include "io/formats/csv/csv.h"
#include "io/text/utf8.h"

// Short rows are padded, so without a bound a small file could ask for any amount of work.
enum { FREE_CELLS = 1000000, CELLS_PER_BYTE = 64 };

// The rows in the last MARGIN bytes of a window are left to the next, which has all of them.
enum { WINDOW_BYTES = 1 << 20, MARGIN = 16 << 10, COUNTED_BYTES = 256 << 10 };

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

static ts_status take_row(ts_csv_walker *w, const ts_csv_visitor *visitor, int64_t bytes) {
    ts_csv_body *body = w->body;
    ts_csv_row *row = &w->row;
    if (row->filled == 0) {
        if (row->width > 1 && !w->empty_line)
            w->empty_line = row->line;
        return TS_OK;
    }
    if (body->rows * body->columns > FREE_CELLS + CELLS_PER_BYTE * bytes)
        return ts_fail("its rows differ far too much in length");
    TS_TRY(check_width(body, row));
    body->empty_line = w->empty_line;
    body->has_line_breaks |= w->csv.line > row->line + 1;
    blank_missing(body, row);
    return visitor->visit(visitor->context, row, body->rows++);
}

// If more text follows, it stops before a row that may go on there, and is left at that row.
ts_status ts_csv_walk_stretch(ts_csv_walker *w, const ts_csv_visitor *visitor, int64_t most) {
    ts_csv *csv = &w->csv;
    const char *start = csv->at;
    const int64_t first = w->body->rows;
    while (w->body->rows - first < most) {
        bool is_in_margin = w->has_more && csv->at > w->window && csv->end - csv->at < MARGIN;
        if (csv->at == csv->end || is_in_margin)
            break;
        TS_TRY(ts_interrupt_check());
        if (is_comment(w->body, *csv))
            ts_csv_skip_line(csv);
        else if (ts_csv_read_row(csv, &w->row) == TS_OK)
            TS_TRY(take_row(w, visitor, w->bytes_walked + (csv->at - start)));
        else if (w->has_more && w->row.is_cut)
            break;
        else
            return TS_FAILED;
    }
    w->bytes_walked += csv->at - start;
    w->needs_text = w->body->rows - first < most;
    w->is_done = w->needs_text && !w->has_more;
    return TS_OK;
}

// Each window ends with a line. After one that held no whole row, they are larger.
static ts_status read_window(ts_csv_walker *w) {
    const ts_csv_file *file = &w->body->file;
    if (w->window && w->csv.at == w->window)
        w->room *= 2;
    const int64_t from = file->from + w->bytes_walked, size = TS_MIN(w->room, file->to - from);
    free(w->last_window);
    w->last_window = w->window;
    w->window = ts_buffer_new((size_t)size + 1);
    if (!w->window)
        return TS_FAILED;
    TS_TRY(ts_blob_read(file->blob, from, w->window, (size_t)size));
    w->has_more = from + size < file->to;
    w->csv.at = w->window;
    w->csv.end = w->window + size;
    while (w->has_more && w->csv.end > w->csv.at && w->csv.end[-1] != '\n')
        w->csv.end--;
    return TS_OK;
}

ts_status ts_csv_prepare_stretch(ts_csv_walker *w) {
    if (!w->row.cells) {
        w->row.cells = ts_heap_zeros((size_t)w->body->columns, sizeof(ts_csv_cell));
        if (!w->row.cells)
            return TS_FAILED;
        w->row.room = w->body->columns;
        w->csv = w->body->csv;
        w->room = WINDOW_BYTES;
        w->needs_text = w->body->file.blob != NULL;
    }
    return w->needs_text && !w->is_done ? read_window(w) : TS_OK;
}

void ts_csv_walker_free(ts_csv_walker *w) {
    free(w->window);
    free(w->last_window);
    free(w->row.cells);
}

ts_status ts_csv_walk(ts_csv_body *body, const ts_csv_visitor *visitor) {
    ts_csv_walker walker = {.body = body};
    ts_status status = TS_OK;
    while (status == TS_OK && !walker.is_done) {
        status = ts_csv_prepare_stretch(&walker);
        if (status == TS_OK)
            status = ts_csv_walk_stretch(&walker, visitor, INT64_MAX);
    }
    ts_csv_walker_free(&walker);
    return status;
}

// The number of bytes that are whole characters, which leaves out a last one that is cut.
static size_t valid_start(const char *bytes, size_t size) {
    size_t at = 0;
    while (at < size) {
        uint32_t point;
        bool is_ascii = size - at >= 8 && !(ts_csv_eight_bytes(bytes + at) & 0x8080808080808080U);
        size_t length = is_ascii ? 8 : ts_utf8_decode(bytes + at, size - at, &point);
        if (length == 0)
            break;
        at += length;
    }
    return at;
}

static ts_status count_lines(ts_csv_file *file, char *window) {
    file->lines = 1;
    for (int64_t from = file->from; from < file->to && file->lines > 0;) {
        size_t size = (size_t)TS_MIN(COUNTED_BYTES, file->to - from);
        TS_TRY(ts_interrupt_check());
        TS_TRY(ts_blob_read(file->blob, from, window, size));
        const char *end = window + valid_start(window, size);
        for (const char *at = window; (at = memchr(at, '\n', (size_t)(end - at))); at++)
            file->lines++;
        if (end == window)
            file->lines = 0;
        from += end - window;
    }
    return TS_OK;
}

ts_status ts_csv_count_lines(ts_csv_file *file) {
    char *window = ts_heap_alloc(COUNTED_BYTES, 1);
    ts_status status = window ? count_lines(file, window) : TS_FAILED;
    free(window);
    return status;
}
