// What one cell looks like, with no regard to its column.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "io/formats/csv/csv.h"

bool ts_csv_is_missing_word(ts_csv_cell cell) {
    static const char *const words[] = {"na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none"};
    if (!strchr("nN#<-", *cell.start) || isdigit((unsigned char)cell.start[cell.length - 1]))
        return false;
    for (int i = 0; i < TS_COUNT(words); i++)
        if (ts_csv_is_word(cell, words[i]))
            return true;
    return false;
}

// With both parts, as in 1.5-2j, and perhaps in the brackets that Python adds.
bool ts_csv_parse_complex(ts_csv_cell cell, double parts[2]) {
    if (cell.length > 2 && *cell.start == '(' && cell.start[cell.length - 1] == ')')
        cell = (ts_csv_cell){cell.start + 1, cell.length - 2};
    if (cell.length < 4 || cell.length > TS_CSV_LONGEST_VALUE || cell.start[cell.length - 1] != 'j')
        return false;
    char text[TS_CSV_LONGEST_VALUE + 1], *middle, *end;
    *(char *)mempcpy(text, cell.start, cell.length) = '\0';
    parts[0] = strtod(text, &middle);
    if (middle == text || (*middle != '+' && *middle != '-'))
        return false;
    parts[1] = strtod(middle, &end);
    return end == text + cell.length - 1;
}

static bool has_digits_and_no_letters(ts_csv_cell cell) {
    bool has_digit = false;
    for (size_t i = 0; i < cell.length; i++) {
        unsigned char c = (unsigned char)cell.start[i];
        if (isalpha(c) || c >= 0x80)
            return false;
        has_digit |= isdigit(c) != 0;
    }
    return has_digit;
}

ts_csv_kind ts_csv_kind_of(ts_csv_cell cell) {
    ts_csv_number number;
    ts_csv_time time;
    double parts[2];
    cell = ts_csv_trim(cell);
    if (ts_csv_is_missing(cell))
        return TS_CSV_MISSING;
    if (ts_csv_parse_number(cell, '.', &number) || ts_csv_parse_number(cell, ',', &number))
        return number.code ? TS_CSV_CODE : TS_CSV_NUMBER;
    if (ts_csv_is_word(cell, "nat") || ts_csv_parse_time(cell, &time))
        return TS_CSV_TIME;
    if (ts_csv_is_word(cell, "true") || ts_csv_is_word(cell, "false"))
        return TS_CSV_BOOL;
    if (ts_csv_parse_complex(cell, parts))
        return TS_CSV_COMPLEX;
    return has_digits_and_no_letters(cell) ? TS_CSV_CODE : TS_CSV_TEXT;
}
