#include "io/formats/json/json.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "io/text/utf8.h"
#include "tensor/core/datetime.h"

static const char ESCAPES[] = "\"\\/bfnrt", ESCAPED[] = "\"\\/\b\f\n\r\t";

// The usual slips of a hand that edits JSON.
static const char *cause_at(const ts_json *json, const char *otherwise) {
    const char *at = json->at, *before = at;
    while (before > json->start && isspace((unsigned char)before[-1]))
        before--;
    if (at == json->end)
        return "the JSON ends too soon";
    if ((*at == ']' || *at == '}') && before > json->start && before[-1] == ',')
        return "JSON allows no comma before a closing bracket";
    if (*at == '#' || strncmp(at, "//", 2) == 0 || strncmp(at, "/*", 2) == 0)
        return "JSON allows no comments";
    if (strncmp(at, "```", 3) == 0)
        return "a Markdown fence is no part of JSON";
    return *at == '\'' ? "JSON's strings are in double quotes" : otherwise;
}

ts_status ts_json_fail(const ts_json *json, const char *problem) {
    int64_t line = 1;
    for (const char *at = json->start; at < json->at; at++)
        line += *at == '\n' || (*at == '\r' && at[1] != '\n');
    return ts_fail("line %" PRId64 ": %s", line, cause_at(json, problem));
}

static inline char peek(ts_json *json) {
    const char *at = json->at;
    while (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')
        at++;
    json->at = at;
    return *at;
}

bool ts_json_at_end(ts_json *json) {
    peek(json);
    return json->at == json->end;
}

static inline bool take(ts_json *json, char wanted) {
    bool found = peek(json) == wanted;
    json->at += found;
    return found;
}

static ts_status take_escape(ts_json *json) {
    char letter = *++json->at;
    if (letter != 'u' && !(letter && strchr(ESCAPES, letter)))
        return ts_json_fail(json, "a backslash is followed by no escape");
    json->at++;
    for (int i = 0; letter == 'u' && i < 4; i++, json->at++)
        if (!isxdigit((unsigned char)*json->at))
            return ts_json_fail(json, "\\u needs four hexadecimal digits");
    return TS_OK;
}

// After its opening quote.
static inline ts_status take_string(ts_json *json, ts_json_token *string) {
    *string = (ts_json_token){TS_JSON_STRING, json->at};
    for (;;) {
        const char *at = json->at;
        while (*at != '"' && *at != '\\' && *at != '\n' && *at)
            at++;
        json->at = at;
        if (*at == '"')
            break;
        if (*at != '\\')
            return ts_json_fail(json, "a string is not closed");
        string->has_escapes = true;
        TS_TRY(take_escape(json));
    }
    string->length = (size_t)(json->at++ - string->start);
    return TS_OK;
}

static inline bool is_in_number(char c) {
    return (c >= '0' && c <= '9') || c == '.' || c == '-' || c == '+' || c == 'e' || c == 'E';
}

static ts_status take_word(ts_json *json, ts_json_token *value) {
    static const struct {
        const char *text;
        ts_json_kind kind;
    } words[] = {{"null", TS_JSON_NULL},       {"true", TS_JSON_BOOL},
                 {"false", TS_JSON_BOOL},      {"NaN", TS_JSON_NUMBER},
                 {"Infinity", TS_JSON_NUMBER}, {"-Infinity", TS_JSON_NUMBER}};
    for (int i = 0; i < TS_COUNT(words); i++) {
        size_t length = strlen(words[i].text);
        if (*json->at == *words[i].text && strncmp(json->at, words[i].text, length) == 0) {
            *value = (ts_json_token){words[i].kind, json->at, length};
            json->at += length;
            return TS_OK;
        }
    }
    return ts_json_fail(json, "expected a value");
}

ts_status ts_json_value(ts_json *json, ts_json_token *value) {
    char first = peek(json);
    const char *at = json->at;
    if (first == '"') {
        json->at++;
        return take_string(json, value);
    }
    if (first == '[' || first == '{') {
        *value = (ts_json_token){first == '[' ? TS_JSON_LIST : TS_JSON_OBJECT, json->at++, 1};
        return TS_OK;
    }
    if (!is_in_number(first) || first == 'e' || first == 'E' || at[1] == 'I')
        return take_word(json, value);
    while (is_in_number(*at))
        at++;
    *value = (ts_json_token){TS_JSON_NUMBER, json->at, (size_t)(at - json->at)};
    json->at = at;
    return TS_OK;
}

static inline ts_status take_item(ts_json *json, ts_json_items *items) {
    bool is_list = items->kind == TS_JSON_LIST;
    if (items->count++ > 0 && !take(json, ','))
        return ts_json_fail(json, is_list ? "expected a comma or ]" : "expected a comma or }");
    if (!is_list) {
        bool is_quoted = take(json, '"');
        if (is_quoted)
            TS_TRY(take_string(json, &items->name));
        if (!is_quoted || !take(json, ':'))
            return ts_json_fail(json, "expected a name in double quotes, and a colon");
    }
    return ts_json_value(json, &items->value);
}

bool ts_json_next(ts_json *json, ts_json_items *items) {
    if (take(json, items->kind == TS_JSON_LIST ? ']' : '}'))
        return false;
    items->status = take_item(json, items);
    return items->status == TS_OK;
}

ts_status ts_json_skip(ts_json *json, ts_json_kind kind, int depth) {
    if (kind < TS_JSON_LIST)
        return TS_OK;
    if (depth >= TS_JSON_DEEPEST)
        return ts_json_fail(json, "the JSON is nested too deeply");
    ts_json_items items = {kind};
    while (ts_json_next(json, &items))
        TS_TRY(ts_json_skip(json, items.value.kind, depth + 1));
    return items.status;
}

// Of an escape that starts with \u.
static uint32_t unit_of(const char *escape) {
    char digits[5] = "";
    return (uint32_t)strtoul(memcpy(digits, escape + 2, 4), NULL, 16);
}

// Half of a surrogate pair, alone, becomes the replacement character.
static uint32_t take_code_point(const char **at) {
    enum { HIGH = 0xd800, LOW = 0xdc00, ESCAPE_LENGTH = 6 };
    uint32_t point = unit_of(*at);
    *at += ESCAPE_LENGTH;
    if (point >> 10 == HIGH >> 10 && strncmp(*at, "\\u", 2) == 0 &&
        unit_of(*at) >> 10 == LOW >> 10) {
        point = 0x10000 + ((point - HIGH) << 10 | (unit_of(*at) - LOW));
        *at += ESCAPE_LENGTH;
    }
    return point >> 11 == HIGH >> 11 ? 0xfffd : point;
}

size_t ts_json_unescape(const ts_json_token *string, char *text) {
    char *out = text;
    for (const char *at = string->start; at < string->start + string->length;) {
        if (*at != '\\') {
            *out++ = *at++;
        } else if (at[1] == 'u') {
            out += ts_utf8_encode(take_code_point(&at), out);
        } else {
            *out++ = ESCAPED[strchr(ESCAPES, at[1]) - ESCAPES];
            at += 2;
        }
    }
    return (size_t)(out - text);
}

bool ts_json_is_time(const char *text, size_t length) {
    char copy[sizeof(ts_datetime_text)];
    if (length < strlen("2020-01-31") || length >= sizeof copy || text[4] != '-' ||
        text[7] != '-' || !isdigit((unsigned char)text[0]) || !isdigit((unsigned char)text[9]))
        return false;
    *(char *)mempcpy(copy, text, length) = '\0';
    return ts_datetime_parse(TS_PROLEPTIC_GREGORIAN, copy, &(int64_t){0}) == TS_OK;
}

bool ts_json_is_nonfinite(const char *text, size_t length) {
    return (length == 3 && memcmp(text, "NaN", length) == 0) ||
           (length == 8 && memcmp(text, "Infinity", length) == 0) ||
           (length == 9 && memcmp(text, "-Infinity", length) == 0);
}
