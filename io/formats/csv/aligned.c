// Columns that are aligned with spaces, where a cell may be empty or hold a space itself. They are
// parted at the places that are blank in every line.
#include <string.h>

#include "io/formats/csv/csv.h"

// What has a character at a place. Places count code points.
enum { IN_FIRST_LINE = 1, IN_OTHER_LINES = 2, IN_BOTH = 3 };

static bool starts_code_point(char c) {
    return ((unsigned char)c & 0xc0) != 0x80;
}

// Gives the next line without its end, and an empty one for a comment.
static ts_csv_cell next_line(ts_csv *csv) {
    const char *start = csv->at;
    ts_csv_skip_line(csv);
    const char *end = *start == '#' ? start : csv->at;
    while (end > start && (end[-1] == '\n' || end[-1] == '\r' || end[-1] == ' '))
        end--;
    return (ts_csv_cell){start, (uint32_t)TS_MIN(end - start, INT32_MAX)};
}

static bool mark_places(ts_csv csv, unsigned char *used) {
    bool has_wide_gap = false;
    for (unsigned char mark = IN_FIRST_LINE; csv.at < csv.end; mark = IN_OTHER_LINES) {
        ts_csv_cell line = next_line(&csv);
        has_wide_gap = has_wide_gap || memmem(line.start, line.length, "  ", 2);
        int place = 0;
        for (size_t i = 0; i < line.length; i++) {
            if (line.start[i] == '\t' || place == TS_CSV_WIDEST_LINE)
                return false;
            if (line.start[i] != ' ' && starts_code_point(line.start[i]))
                used[place] |= mark;
            place += starts_code_point(line.start[i]);
        }
    }
    return has_wide_gap;
}

// A single blank parts two columns only if each has both a name and values: otherwise it lies
// inside a name or a value. But the first column needs no name, since it may name the rows.
static bool find_cuts(const unsigned char *used, bool *cuts) {
    bool found = false;
    int last_end = -1, previous = 0;
    for (int place = 0; place < TS_CSV_WIDEST_LINE; place++) {
        if (!used[place])
            continue;
        int start = place, has = 0;
        for (; place < TS_CSV_WIDEST_LINE && used[place]; place++)
            has |= used[place];
        if (last_end < 0) {
            previous = has == IN_OTHER_LINES ? IN_BOTH : has;
        } else if (start - last_end > 1 || (previous == IN_BOTH && has == IN_BOTH)) {
            cuts[last_end] = true;
            found = true;
            previous = has;
        } else {
            previous |= has;
        }
        last_end = place;
    }
    return found;
}

// A wide gap, or numbers side by side, show that a line has run over the gap between two columns.
static bool is_one_cell(const char *start, const char *end) {
    ts_csv_cell cell = ts_csv_trim((ts_csv_cell){start, (uint32_t)(end - start)});
    if (!memchr(cell.start, ' ', cell.length))
        return true;
    ts_csv_kind kind = ts_csv_kind_of(cell);
    return !memmem(cell.start, cell.length, "  ", 2) &&
           (kind == TS_CSV_TEXT || kind == TS_CSV_TIME);
}

bool ts_csv_part_aligned(ts_csv csv, char *out) {
    unsigned char used[TS_CSV_WIDEST_LINE] = {0};
    bool cuts[TS_CSV_WIDEST_LINE] = {0};
    if (!mark_places(csv, used) || !find_cuts(used, cuts))
        return false;
    for (const char *origin = csv.at; csv.at < csv.end;) {
        ts_csv_cell line = next_line(&csv);
        const char *cell = line.start, *end = line.start + line.length;
        int place = 0;
        for (const char *at = line.start; at < end; at++) {
            if (!starts_code_point(*at) || !cuts[place++])
                continue;
            if (!is_one_cell(cell, at))
                return false;
            out[at - origin] = '\t';
            cell = at;
        }
        if (!is_one_cell(cell, end))
            return false;
    }
    return true;
}
