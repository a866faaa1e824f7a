#include "io/store/http.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/heap.h"
#include "base/module.h"

const ts_http *ts_http_load(void) {
    static ts_module module = {.name = "http", .package = "libcurl4-openssl-dev and libssl-dev"};
    return ts_module_load(&module);
}

ts_status ts_http_send(const ts_http_request *request, ts_http_answer *answer) {
    *answer = (ts_http_answer){0};
    const ts_http *http = ts_http_load();
    if (http && http->send(request, answer) == TS_OK)
        return TS_OK;
    ts_http_answer_free(answer);
    return TS_FAILED;
}

void ts_http_answer_free(ts_http_answer *answer) {
    free(answer->body.data);
    free(answer->headers.data);
    *answer = (ts_http_answer){0};
}

ts_status ts_http_fail(const ts_http_answer *answer, const char *explanation) {
    ts_error_set("the server answered %ld%s", answer->status, explanation);
    if (answer->retries > 0)
        ts_error_set("%s, after %d retries", ts_error_message(), answer->retries);
    return TS_FAILED;
}

ts_header_value ts_http_header(const ts_http_answer *answer, const char *name) {
    ts_header_value value = {{0}};
    size_t length = strlen(name);
    for (const char *line = answer->headers.data; line; line = strchr(line, '\n')) {
        line += *line == '\n';
        if (strncasecmp(line, name, length) != 0 || line[length] != ':')
            continue;
        const char *start = line + length + 1 + strspn(line + length + 1, " \t");
        snprintf(value.text, sizeof value.text, "%.*s", (int)strcspn(start, "\r\n"), start);
    }
    return value;
}

int64_t ts_http_time(const ts_http_answer *answer, const char *name) {
    return ts_http_load()->parse_time(ts_http_header(answer, name).text);
}

char *ts_http_escape(const char *text, const char *kept) {
    char *escaped = ts_heap_zeros(strlen(text) + 1, 3), *at = escaped;
    for (const unsigned char *byte = (const unsigned char *)text; escaped && *byte; byte++) {
        bool is_plain =
            (*byte < 128 && isalnum(*byte)) || strchr("-._~", *byte) || strchr(kept, *byte);
        at += snprintf(at, sizeof "%FF", is_plain ? "%c" : "%%%02X", *byte);
    }
    return escaped;
}
