// The sound module: libsndfile.
#include <sndfile.h>
#include <string.h>

#include "base/interrupt.h"
#include "io/formats/media/media.h"
#include "tensor/core/device.h"

enum { BLOCK_FRAMES = 1 << 16 };
enum { MPEG = 0x230000 }; // SF_FORMAT_MPEG, which libsndfile has from 1.1 on

static const char DAMAGED[] = "the sound is cut off or damaged: ";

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
    sf_count_t base = 0;
    if (from != SEEK_SET)
        base = from == SEEK_CUR ? tell(s) : length_of(s);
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

// A copy of the first frames, or with room for more.
static ts_tensor *resized(const ts_tensor *x, int64_t frames) {
    ts_tensor *other = ts_tensor_new(&ts_cpu, TS_FLOAT32, TS_SHAPE(frames, x->shape.dims[1]));
    if (other)
        memcpy(other->data, x->data, TS_MIN(ts_tensor_bytes(x), ts_tensor_bytes(other)));
    return other;
}

static ts_status read_frames(SNDFILE *file, const stream *s, bool is_known, ts_tensor **x) {
    int64_t done = 0, channels = (*x)->shape.dims[1];
    while (!is_known || done < (*x)->shape.dims[0]) {
        TS_TRY(ts_interrupt_check());
        if (done == (*x)->shape.dims[0])
            TS_TRY(ts_tensor_replace(x, resized(*x, 2 * done)));
        int64_t wanted = TS_MIN((*x)->shape.dims[0] - done, BLOCK_FRAMES);
        int64_t got = sf_readf_float(file, TS_ELEMENTS(float, *x) + done * channels, wanted);
        done += got;
        if (got < wanted)
            break;
    }
    if (s->has_failed || (is_known && done < (*x)->shape.dims[0]))
        return fail(s, DAMAGED, "it ends early");
    if (!is_known && sf_error(file))
        return fail(s, DAMAGED, sf_strerror(file));
    return done < (*x)->shape.dims[0] ? ts_tensor_replace(x, resized(*x, done)) : TS_OK;
}

static ts_tensor *read_sound(ts_blob *blob, int *rate) {
    SF_INFO info = {0};
    stream s = {blob};
    SNDFILE *file = open_stream(&s, SFM_READ, &info);
    if (!file)
        return ts_tensor_checked(NULL, fail(&s, DAMAGED, sf_strerror(NULL)));
    *rate = info.samplerate;
    // A recording that was streamed may not tell its length, and that of MPEG may be a guess.
    bool is_known = info.frames != SF_COUNT_MAX && (info.format & SF_FORMAT_TYPEMASK) != MPEG;
    int64_t room = is_known ? info.frames : BLOCK_FRAMES;
    ts_tensor *x = ts_tensor_new(&ts_cpu, TS_FLOAT32, TS_SHAPE(room, info.channels));
    ts_status status = x ? read_frames(file, &s, is_known, &x) : TS_FAILED;
    sf_close(file);
    return ts_tensor_checked(x, status);
}

static ts_status write_sound(ts_blob *out, const ts_tensor *x, int rate, bool flac) {
    if (x->shape.rank != 2 || x->shape.dims[1] < 1 || x->shape.dims[1] > 64 ||
        (x->dtype != TS_INT16 && x->dtype != TS_FLOAT32))
        return ts_fail(
            "a sound is floats or int16, of (frames) or with up to 64 channels last, not %s",
            ts_tensor_describe(x).text);
    bool is_integer = x->dtype == TS_INT16;
    SF_INFO info = {0, rate, (int)x->shape.dims[1],
                    (flac ? SF_FORMAT_FLAC : SF_FORMAT_WAV) | (is_integer ? SF_FORMAT_PCM_16
                                                               : flac     ? SF_FORMAT_PCM_24
                                                                          : SF_FORMAT_FLOAT)};
    stream s = {out};
    SNDFILE *file = open_stream(&s, SFM_WRITE, &info);
    if (!file)
        return fail(&s, "", sf_strerror(NULL));
    sf_command(file, SFC_SET_CLIPPING, NULL, SF_TRUE);
    sf_count_t written = is_integer ? sf_write_short(file, TS_ELEMENTS(short, x), x->size)
                                    : sf_write_float(file, TS_ELEMENTS(float, x), x->size);
    ts_status status = written == x->size ? TS_OK : fail(&s, "", sf_strerror(file));
    if ((sf_close(file) || s.has_failed) && status == TS_OK)
        return fail(&s, "", "the sound could not be finished");
    return status;
}

TS_MODULE_EXPORT(ts_sounds) = {read_sound, write_sound};
