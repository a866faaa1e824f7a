// Pictures and sound. Most of their formats are in modules.
#ifndef TS_MEDIA_H
#define TS_MEDIA_H

#include "base/module.h"
#include "io/store/blob.h"

// A picture is (height, width, channels), of uint8, or for PNG also uint16. This decodes PNG, JPEG,
// WebP and BMP to grey or RGB, with any alpha last; or with `as_stored` to a palette's indices, to
// samples that are not scaled, and to CMYK. No orientation is applied.
ts_tensor *ts_picture_decode(ts_bytes file, bool as_stored);

ts_tensor *ts_bmp_decode(ts_bytes file, bool as_stored);

// Of a contiguous picture. The filter's reach is 1 for linear, 2 for cubic and 3 for Lanczos's.
ts_tensor *ts_picture_resize_first_axis(const ts_tensor *x, int64_t length, int reach);

// The table of the image module.
typedef struct {
    ts_tensor *(*decode_png)(ts_bytes file, bool as_stored);
    ts_tensor *(*decode_jpeg)(ts_bytes file, bool as_stored);
    ts_status (*write_png)(ts_blob *out, const ts_tensor *picture);
    ts_status (*write_jpeg)(ts_blob *out, const ts_tensor *picture, int quality);
} ts_images;

const ts_images *ts_images_load(void);

// The table of the webp module.
typedef struct {
    ts_tensor *(*decode)(ts_bytes file);
} ts_webp;

#define TS_CUT_OFF "the file is cut off: copy or download it again"

// A sound is (frames, channels). It is read as float32, and written from that or from int16.
typedef struct {
    ts_tensor *(*read)(ts_blob *blob, int *rate);
    ts_status (*write)(ts_blob *out, const ts_tensor *sound, int rate, bool flac);
} ts_sounds;

// The table of the soxr module. It takes and gives float32.
typedef struct {
    ts_tensor *(*resample)(const ts_tensor *sound, double from, double to);
} ts_soxr;

#endif
