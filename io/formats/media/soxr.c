// The soxr module: a sound at another sample rate.
#include <soxr.h>

#include "io/formats/media/media.h"
#include "tensor/core/device.h"

static ts_tensor *resample(const ts_tensor *sound, double from, double to) {
    if (sound->dtype != TS_FLOAT32 || sound->shape.rank != 2 || sound->shape.dims[1] < 1 ||
        sound->shape.dims[1] > 1024)
        return ts_fail_null("a sound is (frames) or (frames, channels), with up to 1024 channels");
    int64_t frames = sound->shape.dims[0];
    int64_t channels = sound->shape.dims[1];
    int64_t length = (int64_t)((double)frames * to / from + 0.5);
    ts_tensor *y = ts_tensor_new(&ts_cpu, TS_FLOAT32, TS_SHAPE(length, channels));
    if (!y || length == 0)
        return y;
    size_t made = 0;
    soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
    soxr_error_t problem = soxr_oneshot(from, to, (unsigned)channels, sound->data, (size_t)frames,
                                        NULL, y->data, (size_t)length, &made, NULL, &quality, NULL);
    for (int64_t i = (int64_t)made * channels; i < y->size; i++)
        TS_ELEMENTS(float, y)[i] = 0;
    return ts_tensor_checked(y, problem ? ts_fail("%s", problem) : TS_OK);
}

TS_MODULE_EXPORT(ts_soxr) = {resample};
