// Cutting delimited text into rows and cells, after RFC 4180, with any of the three line ends.
#include "io/formats/csv/csv.h"

#include <string.h>

static bool is_line_end(char c) {
    return c == '\n' || c == '\r';
}

static bool is_blank(const ts_csv *csv, char c) {
    return c == ' ' || (c == '\t' && csv->delimiter != '\t');
}

static bool ends_cell(const ts_csv *csv, char c) {
    return c == csv->delimiter || is_line_end(c) || (c == '\t' && csv->delimiter == ' ');
}

static bool at_line_end(const ts_csv *csv) {
    return csv->at == csv->end || is_line_end(*csv->at);
}

static void skip_blanks(ts_csv *csv) {
    while (csv->at < csv->end && is_blank(csv, *csv->at))
        csv->at++;
}

static bool next_is(const ts_csv *csv, char c) {
    return csv->at + 1 < csv->end && csv->at[1] == c;
}

void ts_csv_skip_line(ts_csv *csv) {
    while (!at_line_end(csv))
        csv->at++;
    if (next_is(csv, '\n') && *csv->at == '\r')
        csv->at++;
    if (csv->at < csv->end)
        csv->at++;
    csv->line++;
}

const char *ts_csv_last_line(const ts_csv *csv) {
    const char *at = csv->end;
    if (at > csv->at && at[-1] == '\n')
        at--;
    if (at > csv->at && at[-1] == '\r')
        at--;
    while (at > csv->at && !is_line_end(at[-1]))
        at--;
    return at;
}

static ts_status fail_on_quote(int64_t line, const char *reason) {
    return ts_fail("line %" PRId64 ": %s: give {quoting = \"none\"} if quotes are part of the text",
                   line, reason);
}

static ts_status read_quoted(ts_csv *csv, ts_csv_cell *cell) {
    int64_t first_line = csv->line;
    const char *start = ++csv->at;
    for (; csv->at < csv->end; csv->at++) {
        if (*csv->at == '"' && !next_is(csv, '"'))
            break;
        if (*csv->at == '"')
            csv->at++;
        else if (*csv->at == '\n' || (*csv->at == '\r' && !next_is(csv, '\n')))
            csv->line++;
    }
    if (csv->at == csv->end)
        return fail_on_quote(first_line, "a quote is never closed");
    *cell = (ts_csv_cell){start, (uint32_t)(csv->at - start), true};
    csv->at++;
    if (csv->delimiter != ' ')
        skip_blanks(csv);
    if (csv->at < csv->end && !ends_cell(csv, *csv->at))
        return fail_on_quote(first_line, "there is more in a cell after its closing quote");
    return TS_OK;
}

// Passes over eight bytes at a time, up to the first that is the delimiter or a control character.
static const char *skip_plain_bytes(const char *at, const char *end, char delimiter) {
    const uint64_t ones = UINT64_C(0x0101010101010101);
    for (; end - at >= 8; at += 8) {
        uint64_t bytes = ts_csv_eight_bytes(at);
        uint64_t others = bytes ^ (ones * (unsigned char)delimiter);
        // A subtraction borrows from the top bit of a byte that is less than what is taken from it.
        uint64_t hits = (((bytes - ones * ' ') & ~bytes) | ((others - ones) & ~others)) & ones << 7;
        if (hits)
            return at + __builtin_ctzll(hits) / 8;
    }
    return at;
}

static ts_csv_cell read_bare(ts_csv *csv) {
    const char *start = csv->at, *end = skip_plain_bytes(start, csv->end, csv->delimiter);
    while (end < csv->end && !ends_cell(csv, *end))
        end++;
    csv->at = end;
    while (end > start && is_blank(csv, end[-1]))
        end--;
    return (ts_csv_cell){start, (uint32_t)(end - start), false};
}

static void add_cell(ts_csv_row *row, ts_csv_cell cell) {
    if (row->width < row->room)
        row->cells[row->width] = cell;
    row->width++;
    if (cell.length > 0 || (cell.quoted && row->width == 1)) {
        row->filled++;
        row->extent = row->width;
    }
    if (!cell.quoted && cell.length > 0 && cell.start[cell.length - 1] == '"')
        row->stray_quote = true;
}

static inline ts_status read_cells(ts_csv *csv, ts_csv_row *row) {
    for (;;) {
        skip_blanks(csv);
        ts_csv_cell cell;
        const char *start = csv->at;
        if (csv->quotes && csv->at < csv->end && *csv->at == '"')
            TS_TRY(read_quoted(csv, &cell));
        else
            cell = read_bare(csv);
        if (csv->at - start > INT32_MAX)
            return ts_fail("line %" PRId64 " has a cell of 2 GiB or more", row->line);
        add_cell(row, cell);
        if (csv->delimiter == ' ')
            skip_blanks(csv);
        if (at_line_end(csv))
            return TS_OK;
        if (csv->delimiter != ' ')
            csv->at++;
    }
}

// It works on copies, which the compiler can keep in registers.
ts_status ts_csv_read_row(ts_csv *csv, ts_csv_row *row) {
    ts_csv place = *csv;
    ts_csv_row read = {.cells = row->cells, .room = row->room, .line = csv->line};
    if (read_cells(&place, &read) != TS_OK) {
        row->is_cut = place.at == place.end;
        return TS_FAILED;
    }
    *csv = place;
    *row = read;
    ts_csv_skip_line(csv);
    return TS_OK;
}

// Writers put an apostrophe before text that a spreadsheet would take for a formula.
static bool is_guarded(ts_csv_cell cell) {
    size_t apostrophes = 0;
    while (apostrophes < cell.length && cell.start[apostrophes] == '\'')
        apostrophes++;
    return apostrophes > 0 && apostrophes < cell.length && cell.start[apostrophes] != '\0' &&
           strchr("=+-@\t\r", cell.start[apostrophes]);
}

size_t ts_csv_unescape(ts_csv_cell cell, char *text) {
    size_t length = 0;
    for (size_t i = cell.quoted && is_guarded(cell) ? 1 : 0; i < cell.length; i++) {
        text[length++] = cell.start[i];
        if (cell.quoted && cell.start[i] == '"')
            i++;
    }
    return length;
}
