// DequantizePacked, for the block formats of GGUF files.
#include "tensor/ops/gguf.h"

#include <string.h>

#include "graph/ops/operator.h"
#include "graph/ops/terms.h"

static ts_tensor *dequantize_blocks(ts_invocation *c) {
    static const char PREFIX[] = "gguf:";
    const char *name = ts_attribute_string(c, "format", "");
    bool is_gguf = strncmp(name, PREFIX, strlen(PREFIX)) == 0;
    const ts_gguf_type *type = is_gguf ? ts_gguf_type_named(name + strlen(PREFIX)) : NULL;
    if (!type)
        return ts_fail_null("the format '%s' is not supported", name);
    ts_shape shape = ts_list_shape(c, ts_attribute_list(c, "shape"));
    const ts_tensor *blocks = ts_term_host(&c->temps, c->in[0], TS_UINT8);
    return ts_cast(ts_keep(c, ts_gguf_decode(type, blocks, &shape)),
                   ts_attribute_dtype(c, "output_dtype", TS_FLOAT32));
}

const ts_operator ts_gguf_operators[] = {
    {"DequantizePacked", 29, 1, 1, dequantize_blocks, .traits = TS_ON_HOST}, {0}};
