// Times as counts of a unit since an origin.
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/cursor.h"
#include "io/cf/cf.h"
#include "tensor/core/device.h"

static void skip_spaces(const char **at) {
    *at += strspn(*at, " \t");
}

// One of `words`, which are parted by spaces, as a whole word in any letter case.
static bool take_word(const char **at, const char *words) {
    skip_spaces(at);
    for (size_t length; *words; words += length + (words[length] == ' ')) {
        length = strcspn(words, " ");
        if (strncasecmp(*at, words, length) == 0 && !isalpha((unsigned char)(*at)[length])) {
            *at += length;
            return true;
        }
    }
    return false;
}

static ts_status read_length(const char **at, ts_time_unit *unit) {
    static const struct {
        const char *names;
        int64_t length, parts;
        int calendar; // the only one in which it has a fixed length, or -1
    } known[] = {{"nanoseconds nanosecond nsec ns", 1, 1000, -1},
                 {"microseconds microsecond microsecs microsec usec us", 1, 1, -1},
                 {"milliseconds millisecond millisecs millisec msecs msec ms", 1000, 1, -1},
                 {"seconds second secs sec s", TS_SECOND, 1, -1},
                 {"minutes minute mins min", 60 * TS_SECOND, 1, -1},
                 {"hours hour hrs hr h", 3600 * TS_SECOND, 1, -1},
                 {"days day d", TS_DAY, 1, -1},
                 {"weeks week", 7 * TS_DAY, 1, -1},
                 {"months month", 30 * TS_DAY, 1, TS_360_DAY},
                 {"common_years common_year", 365 * TS_DAY, 1, TS_NOLEAP}};
    for (int i = 0; i < TS_COUNT(known); i++)
        if ((known[i].calendar < 0 || known[i].calendar == (int)unit->calendar) &&
            take_word(at, known[i].names)) {
            unit->length = known[i].length;
            unit->parts = known[i].parts;
            return TS_OK;
        }
    return ts_fail("its unit has no fixed length in the %s calendar",
                   ts_calendar_name(unit->calendar));
}

// "6", "06:30", "6:30:0.0" or "063000", in microseconds.
static bool read_clock(const char **at, int64_t *time) {
    size_t digits = strspn(*at, "0123456789");
    int64_t hour, minute = 0, second = 0;
    if (!ts_take_digits(at, digits == 3 ? 1 : 2, &hour))
        return false;
    if ((ts_take_char(at, ":") || digits > 2) && ts_take_digits(at, 2, &minute) &&
        (ts_take_char(at, ":") || digits > 4))
        ts_take_digits(at, 2, &second);
    *time = ((hour * 60 + minute) * 60 + second) * TS_SECOND;
    if (ts_take_char(at, "."))
        for (int64_t scale = TS_SECOND / 10; isdigit((unsigned char)**at); scale /= 10)
            *time += (*(*at)++ - '0') * scale;
    return hour <= 24 && minute < 60 && second <= 60;
}

static ts_status read_origin(const char *at, ts_time_unit *unit) {
    int64_t sign = *at == '-' ? -1 : 1, year, month = 1, day = 1, clock = 0, zone = 0;
    ts_take_char(&at, "+-");
    bool packed = strspn(at, "0123456789") == 8, good = ts_take_digits(&at, packed ? 4 : 6, &year);
    if (good && (packed || ts_take_char(&at, "-")) && (good = ts_take_digits(&at, 2, &month)) &&
        (packed || ts_take_char(&at, "-")))
        good = ts_take_digits(&at, 2, &day);
    skip_spaces(&at);
    ts_take_char(&at, "Tt_");
    good = good && (!isdigit((unsigned char)*at) || read_clock(&at, &clock));
    take_word(&at, "utc gmt z");
    skip_spaces(&at);
    bool west = *at == '-';
    if (ts_take_char(&at, "+-") || isdigit((unsigned char)*at))
        good = good && read_clock(&at, &zone);
    skip_spaces(&at);
    if (!good || *at)
        return ts_fail("its origin is not a date");
    TS_TRY(ts_datetime_of_date(unit->calendar, sign * year, (int)month, (int)day, &unit->origin));
    unit->origin += clock + (west ? zone : -zone);
    return TS_OK;
}

ts_status ts_time_unit_parse(const char *text, ts_time_unit *unit) {
    TS_TRY(read_length(&text, unit));
    if (!take_word(&text, "since after from"))
        return ts_fail("it is not of the form UNIT since DATE");
    skip_spaces(&text);
    return read_origin(text, unit);
}

static bool from_months(int64_t count, int64_t each, int64_t *time) {
    if (count < -3000000 / each || count > 3000000 / each)
        return false;
    int64_t months = count * each, month = (months % 12 + 12) % 12;
    return ts_datetime_of_date(TS_PROLEPTIC_GREGORIAN, 1970 + (months - month) / 12, (int)month + 1,
                               1, time) == TS_OK;
}

// A float far from its origin can miss a whole second by a microsecond. As in cftime, it is then
// rounded towards that second, unless its unit is finer than a second.
static int64_t round_to_microseconds(double exact, const ts_time_unit *u) {
    int64_t nearest = llrint(exact);
    if (u->length % TS_SECOND != 0)
        return nearest;
    int64_t within_second = (nearest % TS_SECOND + TS_SECOND) % TS_SECOND;
    if (within_second == 1)
        return (int64_t)floor(exact);
    if (within_second == TS_SECOND - 1)
        return (int64_t)ceil(exact);
    return nearest;
}

// The whole part stays an integer, so that no digit of a distant origin is lost.
static bool from_count(int64_t whole, double fraction, const ts_time_unit *u, int64_t *time) {
    if (u->months)
        return from_months(whole, u->months, time);
    double part = ((double)(whole % u->parts) + fraction) * (double)u->length / (double)u->parts;
    return !__builtin_mul_overflow(whole / u->parts, u->length, time) &&
           !__builtin_add_overflow(*time, round_to_microseconds(part, u), time) &&
           !__builtin_add_overflow(*time, u->origin, time);
}

ts_tensor *ts_times_from_counts(const ts_tensor *counts, ts_time_unit unit) {
    ts_tensor *times = ts_tensor_new(&ts_cpu, TS_DATETIME, &counts->shape);
    bool whole = counts->dtype == TS_INT64, rounded = false;
    for (int64_t i = 0; times && i < counts->size; i++) {
        int64_t exact = TS_ELEMENTS(int64_t, counts)[i], *time = &TS_ELEMENTS(int64_t, times)[i];
        double count = whole ? (double)exact : TS_ELEMENTS(double, counts)[i];
        rounded |= whole && exact != TS_NOT_A_TIME && exact % unit.parts;
        if (whole ? exact == TS_NOT_A_TIME : isnan(count))
            *time = TS_NOT_A_TIME;
        else if (whole ? !from_count(exact, 0, &unit, time)
                       : !(fabs(count) < 0x1p63) ||
                             !from_count((int64_t)count, count - trunc(count), &unit, time))
            return ts_tensor_checked(times, ts_fail("the time %g is out of range", count));
    }
    if (times)
        times->calendar = (uint8_t)unit.calendar;
    if (rounded)
        ts_notice("times were rounded to microseconds");
    return times;
}

ts_tensor *ts_counts_from_times(const ts_tensor *times, ts_time_unit unit, ts_dtype dtype) {
    if (ts_calendar_require_comparable(times->calendar, unit.calendar))
        return NULL;
    ts_tensor *counts = ts_tensor_new(&ts_cpu, dtype, &times->shape);
    for (int64_t i = 0; counts && i < times->size; i++) {
        int64_t time = TS_ELEMENTS(int64_t, times)[i], span = 0, whole = TS_NOT_A_TIME;
        bool fits = time == TS_NOT_A_TIME ||
                    (!__builtin_sub_overflow(time, unit.origin, &span) &&
                     !__builtin_mul_overflow(span / unit.length, unit.parts, &whole));
        if (!fits || (dtype == TS_INT64 && span % unit.length))
            return ts_tensor_checked(counts,
                                     ts_fail("%s is not a whole number of its units",
                                             ts_datetime_format(times->calendar, time).text));
        double count = (double)whole + (double)(span % unit.length) / (double)unit.length;
        if (dtype == TS_INT64)
            TS_ELEMENTS(int64_t, counts)[i] = whole;
        else
            TS_ELEMENTS(double, counts)[i] = time == TS_NOT_A_TIME ? NAN : count;
    }
    return counts;
}
