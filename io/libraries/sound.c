// The sound module: libsndfile.
#include <sndfile.h>

#include "io/media.h"
#include "tensor/device.h"

typedef struct {
    ts_blob *blob;
    sf_count_t position;
    bool has_failed; // the blob has, and has left its own message
} stream;

static sf_count_t length_of(void *s) {
    return ((stream *)s)->blob->size;
}

static sf_count_t tell(void *s) {
    return ((stream *)s)->position;
}

static sf_count_t seek(sf_count_t offset, int from, void *s) {
    sf_count_t base = from == SEEK_SET ? 0 : from == SEEK_CUR ? tell(s) : length_of(s);
    return offset < -base || offset > INT64_MAX - base ? -1
                                                       : (((stream *)s)->position = base + offset);
}

static sf_count_t take(void *bytes, sf_count_t size, void *context) {
    stream *s = context;
    size = TS_MAX(TS_MIN(size, s->blob->size - s->position), 0);
    s->has_failed =
        s->has_failed || (size && ts_blob_read(s->blob, s->position, bytes, (size_t)size));
    if (s->has_failed)
        return 0;
    s->position += size;
    return size;
}

static sf_count_t give(const void *bytes, sf_count_t size, void *context) {
    stream *s = context;
    s->has_failed = s->has_failed || ts_blob_write(s->blob, s->position, bytes, (size_t)size);
    if (s->has_failed)
        return 0;
    s->position += size;
    return size;
}

static SNDFILE *open_stream(stream *s, int mode, SF_INFO *info) {
    return sf_open_virtual(&(SF_VIRTUAL_IO){length_of, seek, take, give, tell}, mode, info, s);
}

static ts_status fail(const stream *s, const char *context, const char *reason) {
    return s->has_failed ? TS_FAILED : ts_fail("%s%s", context, reason);
}

static ts_tensor *read_sound(ts_blob *blob, int *rate) {
    SF_INFO info = {0};
    stream s = {blob};
    const char *damaged = "the sound is cut off or damaged: ";
    SNDFILE *file = open_stream(&s, SFM_READ, &info);
    if (!file)
        return ts_tensor_checked(NULL, fail(&s, damaged, sf_strerror(NULL)));
    *rate = info.samplerate;
    ts_tensor *x = ts_tensor_new(&ts_cpu, TS_FLOAT32, TS_SHAPE(info.frames, info.channels));
    if (x &&
        (sf_readf_float(file, TS_ELEMENTS(float, x), info.frames) != info.frames || s.has_failed))
        x = ts_tensor_checked(x, fail(&s, damaged, "it ends early"));
    sf_close(file);
    return x;
}

static ts_status write_sound(ts_blob *out, const ts_tensor *x, int rate, bool flac) {
    if (x->shape.rank != 2 || x->shape.dims[1] < 1 || x->shape.dims[1] > 64 ||
        (x->dtype != TS_INT16 && x->dtype != TS_FLOAT32))
        return ts_fail(
            "a sound is floats or int16, of (frames) or with up to 64 channels last, not %s",
            ts_tensor_describe(x).text);
    bool whole = x->dtype == TS_INT16;
    SF_INFO info = {0, rate, (int)x->shape.dims[1],
                    (flac ? SF_FORMAT_FLAC : SF_FORMAT_WAV) | (whole  ? SF_FORMAT_PCM_16
                                                               : flac ? SF_FORMAT_PCM_24
                                                                      : SF_FORMAT_FLOAT)};
    stream s = {out};
    SNDFILE *file = open_stream(&s, SFM_WRITE, &info);
    if (!file)
        return fail(&s, "", sf_strerror(NULL));
    sf_command(file, SFC_SET_CLIPPING, NULL, SF_TRUE);
    sf_count_t written = whole ? sf_write_short(file, TS_ELEMENTS(short, x), x->size)
                               : sf_write_float(file, TS_ELEMENTS(float, x), x->size);
    ts_status status = written == x->size ? TS_OK : fail(&s, "", sf_strerror(file));
    if ((sf_close(file) || s.has_failed) && status == TS_OK)
        return fail(&s, "", "the sound could not be finished");
    return status;
}

TS_MODULE_EXPORT(ts_sounds) = {read_sound, write_sound};
