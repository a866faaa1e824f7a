// What the layers over packed weights share.
#ifndef TS_PACKED_WEIGHTS_H
#define TS_PACKED_WEIGHTS_H

#include "tensor/cpu/loops.h"
#include "tensor/ops/packed.h"

typedef enum {
    TS_FLOAT_PANELS, // of float32, or of halves, which are widened a few panels at a time
    TS_CODED_PANELS,
    TS_CHANNEL_ROWS, // of a depthwise convolution: float32 (cells, channels)
} ts_packing;

struct ts_packed {
    ts_packed_head head;
    const ts_layer_loops *loops;
    ts_packing packing;
    int64_t groups, k, n; // each group is a matrix (k, n), whose rows go by cell and then channel
    int64_t depth;        // k, and any padding that a row of the input needs
    ts_tensor *panels, *zeros, *scales;
    ts_tensor *winograd[2]; // for tiles of 2 and of 4, from their first use
    int64_t most_steps;     // of the inner axis that are summed at a time, or 0 for what is fastest
};

// The CPU's packer, and its entries.
extern const ts_packer ts_cpu_packer;
ts_packed *ts_cpu_pack_matrix(const ts_tensor *weights);
ts_packed *ts_cpu_pack_filters(const ts_tensor *weights, int64_t groups);
ts_packed *ts_cpu_pack_coded_matrix(ts_coded_matrix matrix);
bool ts_cpu_prefers_packed_filters(const ts_tensor *weights, bool shape_is_fixed);
ts_tensor *ts_cpu_packed_product(const ts_tensor *x, const ts_packed *weights, ts_finish finish);
ts_tensor *ts_cpu_packed_conv(const ts_tensor *x, ts_packed *weights, const ts_window *window,
                              const ts_shape *shape, ts_finish finish);
ts_tensor *ts_cpu_activate(const ts_tensor *x, ts_activation activation);

// (groups, k..., n) as (groups, panels, k..., width), padded with zeros.
ts_tensor *ts_panels_of(const ts_tensor *matrices, ts_dtype dtype, int64_t width);

// `count` weights of float panels, from number `first` on, as float32.
void ts_widen_panels(const ts_packed *weights, int64_t first, int64_t count, float *out);

// Memory for one piece of work, on any thread.
typedef struct {
    void *base;
    size_t bytes;
} ts_scratch;
ts_scratch ts_scratch_new(int64_t bytes);
void ts_scratch_free(ts_scratch scratch);

// A layer's operands. Both tensors are float32.
typedef struct {
    const ts_packed *weights;
    const ts_tensor *in, *out;
    ts_ending ending;
    const ts_sweep *sweep; // NULL when the rows of `in` are the rows to multiply
    int64_t in_row;        // and then their stride
} ts_layer;

ts_status ts_layer_convolve(ts_layer layer, ts_packed *weights, const ts_window *window);
ts_status ts_layer_multiply(const ts_layer *layer);
ts_status ts_layer_multiply_coded(const ts_layer *layer);
ts_status ts_layer_depthwise(const ts_layer *layer);

// Sets *done unless the layer does not suit the method, or a sum was not finite.
ts_status ts_layer_winograd(const ts_layer *layer, ts_packed *weights, bool *done);

// Copies the windows of some pixels into rows, `weights->k` long, of one group's channels.
void ts_layer_gather(const ts_layer *layer, int64_t group, int64_t pixel, int64_t count,
                     char *rows);

#endif
