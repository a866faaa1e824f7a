// Where an object store is, and who asks: from the environment and the user's own files, and never
// from the network.
#ifndef TS_BUCKET_SETTINGS_H
#define TS_BUCKET_SETTINGS_H

#include <limits.h>

#include "base/error.h"

typedef enum { TS_SERVICE_S3, TS_SERVICE_GOOGLE } ts_service;

// What is not set is empty.
typedef struct {
    ts_service service;
    char endpoint[1024]; // with its scheme, and no slash at its end
    char region[64];
    char key[256], secret[256];
    char token[8192]; // for S3, of the keys' session; for Google, in place of keys
    char certificates[PATH_MAX];
    bool pays;                // for requests to a bucket whose owner does not
    bool needs_other_program; // the profile logs in by ways that tshell has not
} ts_bucket_settings;

// On any thread. Files are read again now and then, since other programs renew the keys in them.
ts_status ts_bucket_settings_get(ts_service service, ts_bucket_settings *settings);

// Whether a text is only letters, digits and those other characters, and not empty.
bool ts_is_plain_word(const char *text, size_t length, const char *others);

#endif
