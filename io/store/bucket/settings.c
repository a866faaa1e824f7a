#include "io/store/bucket/settings.h"

#include <ctype.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "io/store/file.h"

enum { SECONDS_KEPT = 10 };

bool ts_is_plain_word(const char *text, size_t length, const char *others) {
    for (size_t i = 0; i < length; i++) {
        unsigned char byte = (unsigned char)text[i];
        if (byte >= 128 || (!isalnum(byte) && !strchr(others, byte)))
            return false;
    }
    return length > 0;
}

static char *trimmed(char *text) {
    text += strspn(text, " \t\r\n");
    size_t length = strlen(text);
    while (length > 0 && isspace((unsigned char)text[length - 1]))
        text[--length] = 0;
    return text;
}

// A setting takes the first value that it is offered.
typedef struct {
    const char *name;
    char *value;
    size_t room;
} setting;

#define SETTING(name, array) ((setting){name, array, sizeof(array)})

static ts_status offer(setting s, const char *value) {
    if (*s.value || !value)
        return TS_OK;
    if (strlen(value) >= s.room)
        return ts_fail("%s is too long", s.name);
    memcpy(s.value, value, strlen(value) + 1);
    const char *bare = trimmed(s.value);
    memmove(s.value, bare, strlen(bare) + 1);
    return TS_OK;
}

static ts_status from_environment(const setting *settings, int count) {
    for (int i = 0; i < count; i++)
        TS_TRY(offer(settings[i], getenv(settings[i].name)));
    return TS_OK;
}

// "[profile  work]" is the section "profile work".
static bool is_section(char *line, const char *wanted) {
    line[strcspn(line, "]")] = 0;
    for (const char *at = trimmed(line + 1); *at || *wanted; wanted++) {
        if (*at != *wanted)
            return false;
        at += *at == ' ' ? strspn(at, " \t") : 1;
    }
    return true;
}

// An entry with no value opens a block of indented ones, whose names are given here as "s3.name".
static ts_status take_entry(char *line, char *block, size_t room, const setting *settings,
                            int count) {
    bool is_indented = *line == ' ' || *line == '\t';
    char *sign = strpbrk(line, "=:"), full[256];
    if (!sign)
        return TS_OK;
    *sign = 0;
    const char *name = trimmed(line), *value = trimmed(sign + 1);
    if (!is_indented)
        *block = 0;
    snprintf(full, sizeof full, "%s%s", block, name);
    if (!*value && !*block)
        snprintf(block, room, "%s.", name);
    for (int i = 0; i < count; i++)
        if (strcasecmp(full, settings[i].name) == 0)
            TS_TRY(offer(settings[i], value));
    return TS_OK;
}

// From a section of an INI file, which need not exist. Sets *found if the section does.
static ts_status from_file(const char *path, const char *section, const setting *settings,
                           int count, bool *found) {
    FILE *file = fopen(path, "re");
    if (!file && (errno == ENOENT || errno == ENOTDIR))
        return TS_OK;
    if (!file)
        return ts_fail("%s: %s", path, strerror(errno));
    char *line = NULL, block[64] = "";
    size_t room = 0;
    bool is_inside = false;
    ts_status status = TS_OK;
    while (status == TS_OK && getline(&line, &room, file) >= 0) {
        char *rest = line + (strncmp(line, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0);
        while (status == TS_OK && rest) {
            char *start = strsep(&rest, "\r"); // which may end a line too
            char *first = start + strspn(start, " \t");
            if (*first == '[') {
                is_inside = is_section(first, section);
                *found = *found || is_inside;
                *block = 0;
            } else if (is_inside && *first != '#' && *first != ';') {
                status = take_entry(start, block, sizeof block, settings, count);
            }
        }
    }
    free(line);
    fclose(file);
    return status;
}

static ts_path path_of(const char *variable, const char *usual) {
    const char *chosen = getenv(variable), *home = getenv("HOME");
    if (chosen && *chosen && strncmp(chosen, "~/", 2) != 0)
        return ts_path_format("%s", chosen);
    return ts_path_format("%s/%s", home ? home : "/nonexistent",
                          chosen && *chosen ? chosen + 2 : usual);
}

static bool is_set(const char *variable) {
    const char *value = getenv(variable);
    return value && *value && !strchr("0nNfF", *value);
}

// Keys come all from one place: the environment, the credentials, or the configuration.
static ts_status keys_from_file(ts_bucket_settings *s, const char *path, const char *section,
                                bool *found) {
    const setting keys[] = {SETTING("aws_access_key_id", s->key),
                            SETTING("aws_secret_access_key", s->secret),
                            SETTING("aws_session_token", s->token)};
    bool has_keys = *s->key || *s->secret;
    if (!has_keys)
        *s->token = 0;
    return from_file(path, section, keys, has_keys ? 0 : TS_COUNT(keys), found);
}

static ts_status read_profile(ts_bucket_settings *s, const char *profile, bool *found) {
    ts_path config = path_of("AWS_CONFIG_FILE", ".aws/config");
    ts_path credentials = path_of("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials");
    bool is_default = strcmp(profile, "default") == 0;
    ts_path section = ts_path_format("%s%s", is_default ? "" : "profile ", profile);
    TS_TRY(keys_from_file(s, credentials.text, profile, found));
    TS_TRY(keys_from_file(s, config.text, section.text, found));
    char services[256] = "", endpoint[sizeof s->endpoint] = "", login[PATH_MAX] = "";
    const setting entries[] = {
        SETTING("region", s->region),         SETTING("ca_bundle", s->certificates),
        SETTING("services", services),        SETTING("s3.endpoint_url", s->endpoint),
        SETTING("endpoint_url", endpoint),    SETTING("role_arn", login),
        SETTING("credential_process", login), SETTING("sso_account_id", login)};
    TS_TRY(from_file(credentials.text, profile, entries, TS_COUNT(entries), found));
    TS_TRY(from_file(config.text, section.text, entries, TS_COUNT(entries), found));
    s->needs_other_program = *login && !*s->key;
    section = ts_path_format("services %s", services);
    setting own = SETTING("s3.endpoint_url", s->endpoint);
    TS_TRY(from_file(config.text, section.text, &own, 1, &(bool){false}));
    return offer(own, endpoint);
}

static ts_status read_s3(ts_bucket_settings *s) {
    char profile[256] = "";
    const setting variables[] = {
        SETTING("AWS_PROFILE", profile),          SETTING("AWS_DEFAULT_PROFILE", profile),
        SETTING("AWS_ACCESS_KEY_ID", s->key),     SETTING("AWS_SECRET_ACCESS_KEY", s->secret),
        SETTING("AWS_SESSION_TOKEN", s->token),   SETTING("AWS_REGION", s->region),
        SETTING("AWS_DEFAULT_REGION", s->region), SETTING("AWS_ENDPOINT_URL_S3", s->endpoint),
        SETTING("AWS_ENDPOINT_URL", s->endpoint), SETTING("AWS_CA_BUNDLE", s->certificates)};
    TS_TRY(from_environment(variables, TS_COUNT(variables)));
    bool found = false;
    TS_TRY(read_profile(s, *profile ? profile : "default", &found));
    if (*profile && !found && strcmp(profile, "default") != 0)
        return ts_fail("the profile '%s' is in neither ~/.aws/credentials nor ~/.aws/config",
                       profile);
    s->pays = is_set("AWS_REQUEST_PAYER");
    if (is_set("AWS_NO_SIGN_REQUEST") || (!*s->key && !*s->secret)) {
        *s->key = 0;
        *s->secret = 0;
        *s->token = 0;
    }
    return offer(SETTING("region", s->region), "us-east-1");
}

static ts_status read_google(ts_bucket_settings *s) {
    char host[sizeof s->endpoint - 8] = "";
    const setting variables[] = {
        SETTING("GOOGLE_OAUTH_ACCESS_TOKEN", s->token),
        SETTING("CLOUDSDK_AUTH_ACCESS_TOKEN", s->token), SETTING("GS_ACCESS_KEY_ID", s->key),
        SETTING("GS_SECRET_ACCESS_KEY", s->secret), SETTING("STORAGE_EMULATOR_HOST", host)};
    TS_TRY(from_environment(variables, TS_COUNT(variables)));
    const setting keys[] = {SETTING("gs_access_key_id", s->key),
                            SETTING("gs_secret_access_key", s->secret)};
    if (!*s->key && !*s->secret)
        TS_TRY(from_file(path_of("BOTO_CONFIG", ".boto").text, "Credentials", keys, TS_COUNT(keys),
                         &(bool){false}));
    if (*s->token) {
        *s->key = 0;
        *s->secret = 0;
    }
    if (*host)
        snprintf(s->endpoint, sizeof s->endpoint, "%s%s", strstr(host, "://") ? "" : "http://",
                 host);
    return offer(SETTING("region", s->region), "auto");
}

// No message shows a value, which may be a secret in the wrong place.
static ts_status require_sound(ts_bucket_settings *s) {
    static const char IN_TOKENS[] = "-._~+/=:@!$%&*,";
    size_t length = strlen(s->endpoint);
    while (length > 0 && s->endpoint[length - 1] == '/')
        s->endpoint[--length] = 0;
    bool has_scheme =
        strncmp(s->endpoint, "http://", 7) == 0 || strncmp(s->endpoint, "https://", 8) == 0;
    if (length > 0 && (!has_scheme || !ts_is_plain_word(s->endpoint, length, "-._~:/[]")))
        return ts_fail("the endpoint must be like https://host:port, with no password or query");
    if (!*s->key != !*s->secret)
        return ts_fail("an access key needs its secret key, and only one of the two is set");
    if (!ts_is_plain_word(s->region, strlen(s->region), "-_"))
        return ts_fail("the region may have only letters, digits and hyphens");
    if ((*s->key && !ts_is_plain_word(s->key, strlen(s->key), IN_TOKENS)) ||
        (*s->token && !ts_is_plain_word(s->token, strlen(s->token), IN_TOKENS)))
        return ts_fail("the access key or the token has a space or another stray character in it");
    return TS_OK;
}

ts_status ts_bucket_settings_get(ts_service service, ts_bucket_settings *settings) {
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    static ts_bucket_settings kept[2];
    static time_t read_at[2];
    ts_status status = TS_OK;
    pthread_mutex_lock(&turn);
    time_t now = time(NULL);
    if (now < read_at[service] || now >= read_at[service] + SECONDS_KEPT) {
        ts_bucket_settings *s = &kept[service];
        *s = (ts_bucket_settings){service};
        status = service == TS_SERVICE_S3 ? read_s3(s) : read_google(s);
        if (status == TS_OK)
            status = require_sound(s);
        read_at[service] = status == TS_OK ? now : 0;
    }
    *settings = kept[service];
    pthread_mutex_unlock(&turn);
    return status;
}
