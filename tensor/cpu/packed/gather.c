// A convolution's windows as the rows of a matrix.
#include <string.h>

#include "tensor/cpu/packed/weights.h"

typedef struct {
    char *to;
    const char *from;
    int64_t count, to_step, from_step;
    size_t bytes;
} lines;

// Two moves, which may overlap, cover a line of up to twice their size.
static inline void copy_short(lines l, size_t move) {
    for (; l.count > 0; l.count--, l.to += l.to_step, l.from += l.from_step) {
        memcpy(l.to, l.from, move);
        memcpy(l.to + l.bytes - move, l.from + l.bytes - move, move);
    }
}

// A call of memcpy costs more than a short line.
static void copy_lines(lines l) {
    if (l.bytes > 128 || l.bytes < 4)
        for (; l.count > 0; l.count--, l.to += l.to_step, l.from += l.from_step)
            memcpy(l.to, l.from, l.bytes);
    else if (l.bytes > 64)
        copy_short(l, 64);
    else if (l.bytes > 32)
        copy_short(l, 32);
    else if (l.bytes > 16)
        copy_short(l, 16);
    else if (l.bytes > 8)
        copy_short(l, 8);
    else
        copy_short(l, 4);
}

static void gather_run(const ts_layer *layer, const ts_run *run, int64_t group, char *rows) {
    const ts_sweep *s = layer->sweep;
    const ts_packed *w = layer->weights;
    const int64_t size = ts_dtype_size(layer->in->dtype), cell = w->k / s->cells * size;
    const int64_t cell_step = s->cell_steps[2] * size, row = w->k * size;
    const int64_t together = cell_step == cell ? run->inside[2] : 1;
    const char *in = layer->in->data + group * cell;
    if (run->inside[0] * run->inside[1] * run->inside[2] < s->cells)
        memset(rows, 0, (size_t)(run->count * row));
    for (int64_t i = 0; i < run->inside[0]; i++)
        for (int64_t j = 0; j < run->inside[1]; j++)
            for (int64_t k = 0; k < run->inside[2]; k += together)
                copy_lines((lines){rows + (ts_run_cell(s, run, i, j) + k) * cell,
                                   in + ts_run_line(s, run, i, j) * size + k * cell_step,
                                   run->count, row, s->step * size, (size_t)(together * cell)});
}

void ts_layer_gather(const ts_layer *layer, int64_t group, int64_t pixel, int64_t count,
                     char *rows) {
    for (int64_t end = pixel + count; pixel < end;) {
        ts_run run = ts_sweep_run(layer->sweep, pixel, end);
        gather_run(layer, &run, group, rows);
        pixel += run.count;
        rows += run.count * layer->weights->k * ts_dtype_size(layer->in->dtype);
    }
}
