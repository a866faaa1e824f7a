#include "io/formats/media/media.h"

#include <string.h>

const ts_images *ts_images_load(void) {
    static ts_module module = {.name = "image", .package = "libpng-dev and libjpeg-dev"};
    return ts_module_load(&module);
}

static bool starts_with(ts_bytes file, const char *signature) {
    return file.size >= strlen(signature) && memcmp(file.data, signature, strlen(signature)) == 0;
}

ts_tensor *ts_picture_decode(ts_bytes file, bool as_stored) {
    if (starts_with(file, "BM"))
        return ts_bmp_decode(file, as_stored);
    if (starts_with(file, "RIFF")) {
        static ts_module module = {.name = "webp", .package = "libwebp-dev"};
        const ts_webp *webp = ts_module_load(&module);
        return webp ? webp->decode(file) : NULL;
    }
    bool is_png = starts_with(file, "\211PNG");
    if (!is_png && !starts_with(file, "\377\330"))
        return ts_fail_null("only PNG, JPEG, WebP and BMP images can be decoded");
    const ts_images *images = ts_images_load();
    if (!images)
        return NULL;
    return (is_png ? images->decode_png : images->decode_jpeg)(file, as_stored);
}
