#include "io/csv.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "tensor/device.h"
#include "tensor/heap.h"
#include "tensor/interrupt.h"
#include "tensor/text.h"

typedef struct {
    const char *start, *end;
    bool quoted;
} cell;

static bool is_blank(const ts_csv *csv, char c) {
    return (c == ' ' || c == '\t') && c != csv->delimiter;
}

static bool at_cell_end(const ts_csv *csv) {
    return csv->at == csv->end || *csv->at == csv->delimiter || *csv->at == '\n' ||
           *csv->at == '\r';
}

static ts_status read_quoted(ts_csv *csv, cell *c) {
    int64_t first_line = csv->line;
    for (c->start = ++csv->at;
         csv->at < csv->end && (*csv->at != '"' || (csv->at + 1 < csv->end && csv->at[1] == '"'));
         csv->at++)
        csv->line += *csv->at == '\n', csv->at += *csv->at == '"';
    if (csv->at == csv->end)
        return ts_fail("line %" PRId64 ": a quote is never closed", first_line);
    c->end = csv->at++;
    while (csv->at < csv->end && is_blank(csv, *csv->at))
        csv->at++;
    return at_cell_end(csv)
               ? TS_OK
               : ts_fail("line %" PRId64 ": there is more in a cell after its closing quote",
                         csv->line);
}

// Also takes the delimiter or the line end, and sets whether the row goes on.
static ts_status read_cell(ts_csv *csv, cell *c, bool *more) {
    while (csv->at < csv->end && is_blank(csv, *csv->at))
        csv->at++;
    *c = (cell){csv->at, csv->at, csv->at < csv->end && *csv->at == '"'};
    TS_TRY(c->quoted ? read_quoted(csv, c) : TS_OK);
    while (!at_cell_end(csv))
        if (!is_blank(csv, *csv->at++))
            c->end = csv->at;
    *more = csv->at < csv->end && *csv->at == csv->delimiter;
    csv->at += csv->at + 1 < csv->end && csv->at[0] == '\r' && csv->at[1] == '\n';
    csv->at += csv->at < csv->end, csv->line += !*more;
    return TS_OK;
}

static ts_status set_cell(const ts_tensor *cells, int64_t index, cell c) {
    size_t length = (size_t)(c.end - c.start), kept = 0;
    if (!c.quoted || !memchr(c.start, '"', length))
        return ts_text_set(cells, index, c.start, length);
    char *bytes = ts_heap_alloc(length, 1);
    for (const char *at = c.start; bytes && at < c.end; at += 1 + (*at == '"'))
        bytes[kept++] = *at;
    ts_status status = bytes ? ts_text_set(cells, index, bytes, kept) : TS_FAILED;
    free(bytes);
    return status;
}

// Without `rows`, it only measures them.
static ts_status read_rows(ts_csv *csv, int64_t most, const ts_csv_rows *rows, int64_t *count,
                           int64_t *widest) {
    for (*count = 0; csv->at < csv->end && *count < most;) {
        int64_t line = csv->line, width = 0;
        bool filled = false;
        for (bool more = true; more; width++) {
            cell c;
            TS_TRY(read_cell(csv, &c, &more));
            filled |= c.end > c.start || (c.quoted && width == 0);
            TS_TRY(rows && c.end > c.start ? set_cell(rows->cells, *count * *widest + width, c)
                                           : TS_OK);
        }
        if (rows && filled)
            TS_ELEMENTS(int64_t, rows->lines)
        [*count] = line, TS_ELEMENTS(int64_t, rows->widths)[*count] = width;
        *count += filled, *widest = filled ? TS_MAX(*widest, width) : *widest;
        TS_TRY(line % 4096 ? TS_OK : ts_interrupt_check());
    }
    return TS_OK;
}

ts_status ts_csv_read(ts_csv *csv, int64_t most, ts_csv_rows *rows) {
    ts_csv ahead = *csv;
    int64_t count, widest = 0;
    TS_TRY(read_rows(&ahead, most, NULL, &count, &widest));
    if ((double)count * (double)widest > 1e6 + 64 * (double)(ahead.at - csv->at))
        return ts_fail("its rows differ far too much in length");
    TS_TRY(ts_tensor_replace(&rows->cells,
                             ts_tensor_new(&ts_cpu, TS_STRING, TS_SHAPE(count, widest))));
    TS_TRY(ts_tensor_replace(&rows->lines, ts_tensor_new(&ts_cpu, TS_INT64, TS_SHAPE(count))));
    TS_TRY(ts_tensor_replace(&rows->widths, ts_tensor_new(&ts_cpu, TS_INT64, TS_SHAPE(count))));
    return read_rows(csv, count, rows, &count, &widest);
}

static bool is_missing(const char *text) {
    static const char *const words[] = {"",    "na",   "n/a",  "#n/a", "<na>",
                                        "nan", "-nan", "null", "none"};
    for (int i = 0; !isdigit((unsigned char)*text) && i < TS_COUNT(words); i++)
        if (strcasecmp(text, words[i]) == 0)
            return true;
    return false;
}

// The bytes of a mark between thousands, if three digits follow it.
static size_t group_mark(const char *at, char mark) {
    static const char *const marks[] = {",", ".", " ", "'", "\u00a0", "\u202f", "\u2019"};
    for (int i = 0; i < TS_COUNT(marks); i++) {
        size_t length = strlen(marks[i]);
        if (*at != mark && strncmp(at, marks[i], length) == 0 &&
            strspn(at + length, "0123456789") == 3)
            return length;
    }
    return 0;
}

// Rewrites a number as C reads it. One with a needless zero in front is a code, and no number.
static bool normalize(const char *at, char mark, char *plain, ts_csv_numbers *kinds) {
    bool minus = strncmp(at, "\u2212", 3) == 0;
    if (minus || *at == '-' || *at == '+')
        *plain++ = (char)(minus ? '-' : *at), at += minus ? 3 : 1;
    size_t lead = strspn(at, "0123456789");
    bool could_group = lead >= 1 && lead <= 3 && *at != '0';
    if (lead > 1 && *at == '0')
        return false;
    plain = mempcpy(plain, at, lead), at += lead;
    for (size_t length; could_group && *at && (length = group_mark(at, mark)); at += length + 3)
        plain = mempcpy(plain, at + length, 3), kinds->grouped = 1;
    if (*at == mark) {
        kinds->marked = 1, kinds->thousands = could_group && !kinds->grouped &&
                                              strspn(at + 1, "0123456789") == 3 && !at[4];
        *plain++ = '.', at++;
    }
    memcpy(plain, at, strlen(at) + 1);
    return !strpbrk(at, ".xX(");
}

ts_status ts_csv_parse_numbers(const ts_tensor *column, char mark, ts_csv_numbers *parsed) {
    ts_temps t = {0};
    ts_tensor *floats = ts_temp(&t, ts_tensor_new(&ts_cpu, TS_FLOAT64, &column->shape)),
              *wholes = ts_temp(&t, ts_tensor_new(&ts_cpu, TS_INT64, &column->shape));
    bool whole = true;
    for (int64_t i = 0; floats && wholes && i < column->size; i++) {
        const char *text = ts_text_bytes(ts_text_at(column, i));
        char plain[128], *end = NULL;
        ts_csv_numbers kinds = {0};
        bool missing = is_missing(text), readable = !missing && strlen(text) < sizeof plain &&
                                                    normalize(text, mark, plain, &kinds);
        TS_ELEMENTS(double, floats)[i] = readable ? strtod(plain, &end) : NAN;
        if (end && !*end && end > plain) {
            parsed->numbers++, parsed->marked += kinds.marked, parsed->thousands += kinds.thousands,
                parsed->grouped += kinds.grouped;
            errno = 0, TS_ELEMENTS(int64_t, wholes)[i] = strtoll(plain, &end, 10);
            whole &= !*end && !errno;
        } else if (whole = false, !missing && parsed->others++ == 0) {
            parsed->first_other = i;
        }
    }
    return ts_temps_end_status(
        &t, ts_tensor_replace(&parsed->values,
                              floats && wholes ? ts_tensor_retain(whole ? wholes : floats) : NULL));
}
