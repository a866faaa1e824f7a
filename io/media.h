// Pictures and sound, from the image and sound modules.
#ifndef TS_MEDIA_H
#define TS_MEDIA_H

#include "io/store/blob.h"
#include "tensor/module.h"

// A picture is (height, width, channels), of uint8, or for PNG also uint16.
typedef struct {
    ts_tensor *(*decode)(const char *bytes, size_t size); // PNG or JPEG
    ts_status (*write_png)(ts_blob *out, const ts_tensor *picture);
} ts_images;

static inline const ts_images *ts_images_load(void) {
    static ts_module module = {.name = "image", .package = "libpng-dev and libjpeg-dev"};
    return ts_module_load(&module);
}

// A sound is (frames, channels). It is read as float32, and written from that or from int16.
typedef struct {
    ts_tensor *(*read)(ts_blob *blob, int *rate);
    ts_status (*write)(ts_blob *out, const ts_tensor *sound, int rate, bool flac);
} ts_sounds;

#endif
