// A convolution's windows as the rows of a matrix.
#include <string.h>

#include "tensor/cpu/packed/weights.h"

enum { CHUNK = 16, SHORT = 128 };

// A call of memcpy costs more than a short line. Chunks may write past its end, where the next line
// will go.
static inline void copy_line(char *to, const char *from, int64_t bytes, bool may_overrun) {
    if (!may_overrun || bytes > SHORT) {
        memcpy(to, from, (size_t)bytes);
        return;
    }
    for (int64_t done = 0; done < bytes; done += CHUNK)
        memcpy(to + done, from + done, CHUNK);
}

static void gather_run(const ts_layer *layer, const ts_run *run, int64_t group, char *rows) {
    const ts_sweep *s = layer->sweep;
    const ts_packed *w = layer->weights;
    const int64_t size = ts_dtype_size(layer->in->dtype), cell = w->k / s->cells * size;
    const int64_t cell_step = s->cell_steps[2] * size, row = w->depth * size;
    const int64_t lines = cell_step == cell ? 1 : run->inside[2];
    const int64_t bytes = cell_step == cell ? run->inside[2] * cell : cell;
    const char *in = layer->in->data + group * cell,
               *safe_end = layer->in->data + layer->in->size * size - bytes - CHUNK;
    bool full = run->inside[0] * run->inside[1] * run->inside[2] == s->cells && w->depth == w->k;
    if (!full)
        memset(rows, 0, (size_t)(run->count * row));
    for (int64_t p = 0; p < run->count; p++, rows += row, in += s->step * size)
        for (int64_t i = 0; i < run->inside[0]; i++)
            for (int64_t j = 0; j < run->inside[1]; j++) {
                const char *from = in + ts_run_line(s, run, i, j) * size;
                char *to = rows + ts_run_cell(s, run, i, j) * cell;
                for (int64_t k = 0; k < lines; k++, from += cell_step, to += cell)
                    copy_line(to, from, bytes, full && from <= safe_end);
            }
}

void ts_layer_gather(const ts_layer *layer, int64_t group, int64_t pixel, int64_t count,
                     char *rows) {
    for (int64_t end = pixel + count; pixel < end;) {
        ts_run run = ts_sweep_run(layer->sweep, pixel, end);
        gather_run(layer, &run, group, rows);
        pixel += run.count;
        rows += run.count * layer->weights->depth * ts_dtype_size(layer->in->dtype);
    }
}
