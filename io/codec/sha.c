// The sha module: libcrypto.
#include "io/codec/sha.h"

#include <openssl/evp.h>
#include <stdio.h>

#include "base/heap.h"
#include "base/interrupt.h"

enum { PIECE_BYTES = 1 << 20 };

static ts_status add_blob(EVP_MD_CTX *context, ts_blob *blob, char *piece) {
    for (int64_t at = 0; at < blob->size; at += PIECE_BYTES) {
        size_t size = (size_t)TS_MIN(blob->size - at, PIECE_BYTES);
        TS_TRY(ts_interrupt_check());
        TS_TRY(ts_blob_read(blob, at, piece, size));
        EVP_DigestUpdate(context, piece, size);
    }
    return TS_OK;
}

static ts_status of_blob(const char *algorithm, ts_bytes prefix, ts_blob *blob, char *text) {
    char *piece = ts_heap_alloc(PIECE_BYTES, 1);
    if (!piece)
        return TS_FAILED;
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    ts_status status;
    if (context && EVP_DigestInit_ex(context, EVP_get_digestbyname(algorithm), NULL)) {
        EVP_DigestUpdate(context, prefix.data, prefix.size);
        status = add_blob(context, blob, piece);
    } else {
        status = ts_fail("libcrypto cannot compute %s", algorithm);
    }
    unsigned char hash[EVP_MAX_MD_SIZE];
    unsigned length = 0;
    if (status == TS_OK)
        EVP_DigestFinal_ex(context, hash, &length);
    *text = 0;
    for (size_t i = 0; i < length && 2 * i + 2 < TS_SHA_TEXT_BYTES; i++)
        snprintf(text + 2 * i, 3, "%02x", hash[i]);
    EVP_MD_CTX_free(context);
    free(piece);
    return status;
}

TS_MODULE_EXPORT(ts_sha) = {of_blob};
