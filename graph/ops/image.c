// ImageDecoder, for PNG, JPEG, WebP and BMP.
#include "graph/ops/operator.h"
#include "graph/ops/terms.h"
#include "io/formats/media/media.h"
#include "tensor/ops/gather.h"

// Grey is the luma of Rec. 601, and alpha is dropped.
static ts_tensor *decode(ts_invocation *c) {
    enum { RGB, BGR, GREY };
    static const int64_t channels[][3] = {{0, 1, 2}, {2, 1, 0}, {0, 0, 0}};
    static const double luma[] = {0.299, 0.587, 0.114};
    ts_temps *t = &c->temps;
    int format = ts_attribute_choice(c, "pixel_format", "RGB BGR Grayscale");
    const ts_tensor *bytes = ts_term_host(t, c->in[0], TS_UINT8);
    if (!bytes)
        return NULL;
    const ts_tensor *x =
        ts_keep(c, ts_picture_decode((ts_bytes){bytes->data, (size_t)bytes->size}, false));
    if (!x)
        return NULL;
    const int64_t *wanted = channels[x->shape.dims[2] < 3 ? GREY : format == BGR];
    x = x->dtype == TS_UINT16 ? ts_term2(t, TS_OP_right_shift, x, ts_term_integer(t, 8)) : x;
    x = ts_keep(c, ts_take(x, ts_keep(c, ts_tensor_from(TS_INT64, TS_SHAPE(3), wanted)), 2));
    if (format == GREY)
        x = ts_term1(
            t, TS_OP_rint,
            ts_term_sum(t,
                        ts_term2(t, TS_OP_multiply, x,
                                 ts_keep(c, ts_tensor_from(TS_FLOAT64, TS_SHAPE(3), luma))),
                        TS_SHAPE(2), true));
    return ts_cast(x, TS_UINT8);
}

const ts_operator ts_image_operators[] = {{"ImageDecoder", 20, 1, 1, decode, .traits = TS_ON_HOST},
                                          {0}};
