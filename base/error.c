#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[TS_MESSAGE_SIZE];
static _Thread_local ts_error_code last_code;
static void (*_Atomic notice_handler)(const char *text);

void ts_error_set(const char *format, ...) {
    char text[TS_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(message, text, strlen(text) + 1);
    last_code = TS_ERROR_OTHER;
}

void ts_error_prefix(const char *format, ...) {
    char context[TS_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    ts_error_code code = last_code;
    ts_error_set("%s: %s", context, message);
    last_code = code;
}

void ts_error_set_code(ts_error_code code) {
    last_code = code;
}

ts_error_code ts_error_last_code(void) {
    return last_code;
}

const char *ts_error_message(void) {
    return message;
}

void ts_notice(const char *format, ...) {
    char text[TS_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    void (*handler)(const char *text) = notice_handler;
    if (handler)
        handler(text);
}

void ts_notice_set_handler(void (*handler)(const char *text)) {
    notice_handler = handler;
}

static _Atomic long mishaps;

void ts_mishap_add(void) {
    mishaps++;
}

long ts_mishap_count(void) {
    return mishaps;
}
