// The webp module. libwebp's decoder of animations also reads still pictures.
#include <string.h>
#include <webp/decode.h>
#include <webp/demux.h>

#include "io/formats/media/media.h"
#include "tensor/core/device.h"

static const char DAMAGED[] = "the WebP is cut off or damaged";

static ts_status copy_first_frame(const WebPData *data, const ts_tensor *picture) {
    WebPAnimDecoder *decoder = WebPAnimDecoderNew(data, NULL);
    WebPAnimInfo info;
    uint8_t *rgba;
    int time;
    bool is_read = decoder && WebPAnimDecoderGetInfo(decoder, &info) &&
                   info.canvas_height == picture->shape.dims[0] &&
                   info.canvas_width == picture->shape.dims[1] &&
                   WebPAnimDecoderGetNext(decoder, &rgba, &time);
    if (is_read && picture->shape.dims[2] == 4)
        memcpy(picture->data, rgba, ts_tensor_bytes(picture));
    else if (is_read)
        for (int64_t i = 0; i < picture->size / 3; i++)
            memcpy(picture->data + 3 * i, rgba + 4 * i, 3);
    WebPAnimDecoderDelete(decoder);
    return is_read ? TS_OK : ts_fail("%s", DAMAGED);
}

static ts_tensor *decode(ts_bytes file) {
    WebPData data = {(const uint8_t *)file.data, file.size};
    WebPBitstreamFeatures features;
    if (WebPGetFeatures(data.bytes, data.size, &features) != VP8_STATUS_OK)
        return ts_fail_null("%s", DAMAGED);
    ts_tensor *picture = ts_tensor_new(
        &ts_cpu, TS_UINT8, TS_SHAPE(features.height, features.width, features.has_alpha ? 4 : 3));
    return picture ? ts_tensor_checked(picture, copy_first_frame(&data, picture)) : NULL;
}

TS_MODULE_EXPORT(ts_webp) = {decode};
