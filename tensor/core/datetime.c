#include "tensor/core/datetime.h"
#include "base/cursor.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { LAST_YEAR = 290000, GREGORIAN_START = -141427 /* 1582-10-15, in days */ };

// Beside CF's names stand those of older files. Atomic time has no leap seconds, like all here.
static const char *const calendars[][4] = {
    [TS_PROLEPTIC_GREGORIAN] = {"proleptic_gregorian", "tai"},
    [TS_STANDARD] = {"standard", "gregorian"},
    [TS_JULIAN] = {"julian"},
    [TS_NOLEAP] = {"noleap", "365_day", "365", "no_leap"},
    [TS_ALL_LEAP] = {"all_leap", "366_day", "366"},
    [TS_360_DAY] = {"360_day", "360"},
};

const char *ts_calendar_name(ts_calendar calendar) {
    return calendars[calendar][0];
}

ts_status ts_calendar_parse(const char *name, ts_calendar *calendar) {
    for (int i = 0; i < TS_COUNT(calendars); i++) {
        for (int k = 0; k < TS_COUNT(calendars[i]) && calendars[i][k]; k++) {
            if (strcasecmp(name, calendars[i][k]) == 0) {
                *calendar = (ts_calendar)i;
                return TS_OK;
            }
        }
    }
    return ts_fail("unknown calendar '%s': use proleptic_gregorian, standard, julian, noleap, "
                   "all_leap or 360_day",
                   name);
}

ts_status ts_calendar_require_comparable(ts_calendar a, ts_calendar b) {
    if (a == b || (a <= TS_STANDARD && b <= TS_STANDARD))
        return TS_OK;
    return ts_fail("times in the %s and %s calendars do not mix", ts_calendar_name(a),
                   ts_calendar_name(b));
}

static int64_t floor_divide(int64_t a, int64_t b) {
    return a / b - (a % b < 0);
}

// Days from the start of year 0 to the start of `year`. Not for the standard calendar.
static int64_t year_start(ts_calendar calendar, int64_t year) {
    if (calendar == TS_NOLEAP)
        return year * 365;
    if (calendar > TS_NOLEAP)
        return year * (calendar == TS_ALL_LEAP ? 366 : 360);
    int64_t days = 365 * year + floor_divide(year + 3, 4);
    if (calendar == TS_JULIAN)
        return days;
    return days - floor_divide(year + 99, 100) + floor_divide(year + 399, 400);
}

// Days from 1970-01-01 to the start of a month; month 13 starts the next year.
static int64_t month_start(ts_calendar calendar, int64_t year, int month) {
    static const int before[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};
    int64_t start = year_start(calendar, year), length = year_start(calendar, year + 1) - start;
    int within =
        length == 360 ? 30 * (month - 1) : before[month - 1] + (month > 2 && length == 366);
    return start - year_start(calendar, 1970) + within;
}

// Julian 1970-01-01 fell 13 days after the Gregorian one, from which the standard calendar counts.
enum { JULIAN_LAG = 13 };

static bool skips_year_zero(ts_calendar calendar) {
    return calendar == TS_STANDARD || calendar == TS_JULIAN;
}

ts_status ts_datetime_of_date(ts_calendar calendar, int64_t year, int month, int day,
                              int64_t *time) {
    const int64_t named_year = year;
    bool valid = llabs(year) <= LAST_YEAR && month >= 1 && month <= 12 && day >= 1 && day <= 31;
    if (year <= 0 && skips_year_zero(calendar)) {
        valid = valid && year != 0;
        year++;
    }
    bool early = valid && calendar == TS_STANDARD && year * 10000 + month * 100L + day < 15821015;
    ts_calendar rule = calendar;
    if (early)
        rule = TS_JULIAN;
    else if (calendar == TS_STANDARD)
        rule = TS_PROLEPTIC_GREGORIAN;
    int64_t days = valid ? month_start(rule, year, month) + day - 1 : 0;
    if (!valid || days >= month_start(rule, year, month + 1) ||
        (early && days + JULIAN_LAG >= GREGORIAN_START))
        return ts_fail("the %s calendar has no date %04" PRId64 "-%02d-%02d",
                       ts_calendar_name(calendar), named_year, month, day);
    *time = (days + (early ? JULIAN_LAG : 0)) * TS_DAY;
    return TS_OK;
}

static int64_t read_fraction(const char **at) {
    int64_t tenths = 0; // of a microsecond, for rounding
    for (int64_t scale = TS_SECOND; isdigit((unsigned char)**at); scale /= 10)
        tenths += (*(*at)++ - '0') * scale;
    return (tenths + 5) / 10;
}

static bool read_zone(const char **at, int64_t *time) {
    int64_t sign = **at == '-' ? -1 : 1, hours, minutes = 0;
    if (ts_take_char(at, "Zz") || !ts_take_char(at, "+-"))
        return true;
    if (!ts_take_digits(at, 2, &hours))
        return false;
    ts_take_char(at, ":");
    ts_take_digits(at, 2, &minutes);
    *time -= sign * (hours * 60 + minutes) * 60 * TS_SECOND;
    return hours < 24 && minutes < 60;
}

static bool read_clock(const char **at, int64_t *time) {
    int64_t hour, minute = 0, second = 0;
    if (!ts_take_digits(at, 2, &hour) || (ts_take_char(at, ":") && !ts_take_digits(at, 2, &minute)))
        return false;
    bool has_seconds = ts_take_char(at, ":");
    if (has_seconds && !ts_take_digits(at, 2, &second))
        return false;
    *time = ((hour * 60 + minute) * 60 + second) * TS_SECOND;
    if (has_seconds && ts_take_char(at, ".,"))
        *time += read_fraction(at);
    return hour < 24 && minute < 60 && second < 60 && read_zone(at, time);
}

ts_status ts_datetime_parse(ts_calendar calendar, const char *text, int64_t *time) {
    if (!*text || strcasecmp(text, "NaT") == 0) {
        *time = TS_NOT_A_TIME;
        return TS_OK;
    }
    const char *at = text;
    int64_t sign = *at == '-' ? -1 : 1, year, month = 1, day = 1;
    int64_t clock = 0;
    ts_take_char(&at, "+-");
    if (!ts_take_digits(&at, 6, &year) ||
        (ts_take_char(&at, "-") && !ts_take_digits(&at, 2, &month)) ||
        (ts_take_char(&at, "-") && !ts_take_digits(&at, 2, &day)) ||
        (ts_take_char(&at, "Tt ") && !read_clock(&at, &clock)) || *at)
        return ts_fail("'%.60s' is not a time of the form 2020-06-01 or 2020-06-01T12:30:00", text);
    TS_TRY(ts_datetime_of_date(calendar, sign * year, (int)month, (int)day, time));
    *time += clock;
    return TS_OK;
}

ts_date ts_date_of(ts_calendar calendar, int64_t time) {
    int64_t days = floor_divide(time, TS_DAY);
    if (calendar == TS_STANDARD && days < GREGORIAN_START) {
        calendar = TS_JULIAN;
        days -= JULIAN_LAG;
    }
    ts_calendar rule = calendar == TS_STANDARD ? TS_PROLEPTIC_GREGORIAN : calendar;
    int64_t year = 1970 + floor_divide(days * 400, year_start(rule, 400)) - 1;
    while (month_start(rule, year + 1, 1) <= days)
        year++;
    int month = 1;
    while (month_start(rule, year, month + 1) <= days)
        month++;
    int64_t named_year = year <= 0 && skips_year_zero(calendar) ? year - 1 : year;
    return (ts_date){named_year, month, (int)(days - month_start(rule, year, month)) + 1,
                     (int)(days - month_start(rule, year, 1)) + 1};
}

ts_datetime_text ts_datetime_format(ts_calendar calendar, int64_t time) {
    ts_datetime_text result = {"NaT"};
    if (time == TS_NOT_A_TIME)
        return result;
    int64_t clock = time % TS_DAY + (time % TS_DAY < 0 ? TS_DAY : 0);
    int seconds = (int)(clock / TS_SECOND), fraction = (int)(clock % TS_SECOND);
    char *at = result.text, *end = at + sizeof result.text;
    ts_date date = ts_date_of(calendar, time);
    at += snprintf(at, sizeof result.text, "%s%04lld-%02d-%02d", date.year < 0 ? "-" : "",
                   llabs(date.year), date.month, date.day);
    at += snprintf(at, (size_t)(end - at), "T%02d:%02d:%02d", seconds / 3600, seconds / 60 % 60,
                   seconds % 60);
    if (fraction)
        snprintf(at, (size_t)(end - at), fraction % 1000 ? ".%06d" : ".%03d",
                 fraction % 1000 ? fraction : fraction / 1000);
    return result;
}
