// The datetime dtype: microseconds since 1970-01-01T00:00:00 in the tensor's calendar.
#ifndef TS_DATETIME_H
#define TS_DATETIME_H

#include <stdint.h>

#include "base/error.h"

// The calendars of the CF conventions. In the standard and Julian ones, the year before 1 is -1.
// The others have a year 0.
typedef enum {
    TS_PROLEPTIC_GREGORIAN, // NumPy's
    TS_STANDARD,            // Julian before 15 October 1582
    TS_JULIAN,
    TS_NOLEAP,
    TS_ALL_LEAP,
    TS_360_DAY,
} ts_calendar;

#define TS_NOT_A_TIME INT64_MIN
#define TS_SECOND INT64_C(1000000)
#define TS_DAY (86400 * TS_SECOND)

const char *ts_calendar_name(ts_calendar calendar);
ts_status ts_calendar_parse(const char *name, ts_calendar *calendar);

// Fails unless equal numbers mean the same instant in both calendars.
ts_status ts_calendar_require_comparable(ts_calendar a, ts_calendar b);

// The start of a date; fails if the calendar has no such date.
ts_status ts_datetime_of_date(ts_calendar calendar, int64_t year, int month, int day,
                              int64_t *time);

// Reads ISO 8601, from "2020" to "2020-06-01T12:30:00.25+02:00", or "NaT".
ts_status ts_datetime_parse(ts_calendar calendar, const char *text, int64_t *time);

typedef struct {
    int64_t year;
    int month, day, day_of_year; // from 1
} ts_date;

// Of a time that is not NaT.
ts_date ts_date_of(ts_calendar calendar, int64_t time);

typedef struct {
    char text[48];
} ts_datetime_text;

// "2020-06-01T12:30:00", with a fraction only when there is one.
ts_datetime_text ts_datetime_format(ts_calendar calendar, int64_t time);

#endif
