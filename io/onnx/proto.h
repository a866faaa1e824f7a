// An ONNX file as plain structs. The file is mapped, and no weight is touched until it is asked
// for.
#ifndef TS_ONNX_PROTO_H
#define TS_ONNX_PROTO_H

#include "io/arena.h"
#include "io/onnx/wire.h"
#include "tensor/tensor.h"

typedef struct {
    const char *name;
    ts_dtype dtype;
    ts_shape shape;
    ts_wire message;
} ts_onnx_tensor;

// ONNX's own numbers.
typedef enum {
    TS_ATTRIBUTE_FLOAT = 1,
    TS_ATTRIBUTE_INT,
    TS_ATTRIBUTE_STRING,
    TS_ATTRIBUTE_TENSOR,
    TS_ATTRIBUTE_GRAPH,
    TS_ATTRIBUTE_FLOATS,
    TS_ATTRIBUTE_INTS,
    TS_ATTRIBUTE_STRINGS,
} ts_attribute_type;

typedef struct {
    const char *name;
    ts_attribute_type type;
    int count; // of a list; 1 for a lone number or string
    union {
        int64_t *integers;
        float *floats;
        const char **strings;
        ts_onnx_tensor *tensor;
        struct ts_onnx_graph *graph;
    };
} ts_onnx_attribute;

// The default domain is "", and so is the name of an optional input or output that is left out.
typedef struct {
    const char *name, *op, *domain;
    int input_count, output_count, attribute_count;
    const char **inputs, **outputs;
    ts_onnx_attribute *attributes;
} ts_onnx_node;

// A declared input or output.
typedef struct {
    const char *name;
    const char *kind; // "tensor", "sequence", "map", "optional" or "sparse tensor"
    ts_dtype dtype;   // TS_NO_DTYPE when it is not declared
    bool ranked;
    ts_shape shape; // -1 for a length that is not fixed
    const char *symbols[TS_MAX_RANK];
} ts_onnx_port;

typedef struct ts_onnx_graph {
    int node_count, weight_count, input_count, output_count;
    ts_onnx_node *nodes;
    ts_onnx_tensor *weights;
    ts_onnx_port *inputs, *outputs;
} ts_onnx_graph;

typedef struct {
    const char *domain;
    int64_t version;
} ts_onnx_opset;

typedef struct {
    const char *location;
    ts_storage *file;
} ts_onnx_external;

typedef struct {
    int64_t ir_version;
    const char *producer, *producer_version;
    int opset_count;
    ts_onnx_opset *opsets;
    ts_onnx_graph graph;

    ts_storage *file;
    const char *folder; // absolute
    int external_count;
    ts_onnx_external *externals;
    ts_arena arena; // holds all the structs and names
} ts_onnx_model;

// Whether a file that starts so is a model.
bool ts_onnx_probe(const uint8_t *bytes, size_t size);

ts_onnx_model *ts_onnx_open(const char *path);
void ts_onnx_close(ts_onnx_model *model);

// The dtype for one of ONNX's numbers.
ts_status ts_onnx_dtype(int64_t number, ts_dtype *dtype);

// The elements of a tensor: a read-only view of the file when they lie there aligned and whole.
ts_tensor *ts_onnx_load(ts_onnx_model *model, const ts_onnx_tensor *tensor);

// The bytes of a tensor that is stored in another file, which stays mapped with the model. They
// are `needed` long unless the tensor says otherwise.
ts_storage *ts_onnx_external_data(ts_onnx_model *model, const ts_onnx_tensor *tensor, size_t needed,
                                  ts_wire *bytes);

#endif
