// An ONNX file as plain structs. The file is mapped, and no weight is touched until it is asked
// for.
#ifndef TS_ONNX_PROTO_H
#define TS_ONNX_PROTO_H

#include <sys/stat.h>

#include "base/arena.h"
#include "io/formats/onnx/wire.h"
#include "tensor/core/tensor.h"

typedef struct ts_onnx_tensor {
    const char *name;
    ts_dtype dtype;
    ts_shape shape;
    ts_wire message;
    struct ts_onnx_tensor *parts; // of a sparse one: its values and their indices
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
    TS_ATTRIBUTE_SPARSE = 11, // which is read as a tensor
    TS_ATTRIBUTE_TYPE = 13,
} ts_attribute_type;

typedef struct {
    const char *name;
    const char *reference; // in a function: the attribute of the call that gives the value, or ""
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
    const char *name, *op, *domain, *overload;
    int input_count, output_count, attribute_count;
    const char **inputs, **outputs;
    ts_onnx_attribute *attributes;
} ts_onnx_node;

typedef enum { TS_PORT_TENSOR, TS_PORT_SEQUENCE, TS_PORT_MAP, TS_PORT_OPTIONAL } ts_port_kind;

// A declared input or output.
typedef struct ts_onnx_port {
    const char *name;
    ts_port_kind kind;
    struct ts_onnx_port *element; // what any kind but a tensor holds
    ts_dtype dtype;               // of a map's keys too; TS_NO_DTYPE when it is not declared
    bool ranked;
    ts_shape shape; // -1 for a length that is not fixed
    const char *symbols[TS_MAX_RANK];
} ts_onnx_port;

typedef struct ts_onnx_graph {
    int node_count, weight_count, input_count, output_count;
    ts_onnx_node *nodes;
    ts_onnx_tensor *weights;
    ts_onnx_port *inputs, *outputs;
    ts_wire message; // empty for the body of a function
} ts_onnx_graph;

typedef struct {
    const char *domain;
    int64_t version;
} ts_onnx_opset;

typedef struct {
    int count;
    ts_onnx_opset *items;
} ts_onnx_opsets;

typedef struct {
    const char *name, *domain, *overload;
    int input_count, output_count, default_count, node_count;
    const char **inputs, **outputs;
    ts_onnx_attribute *defaults;
    ts_onnx_node *nodes;
    ts_onnx_opsets opsets;
} ts_onnx_function;

typedef struct {
    const char *key, *value;
} ts_onnx_property;

typedef struct {
    const char *location;
    struct stat found; // when the model was opened; zeros if nothing was there
    ts_storage *file;  // NULL until it has been mapped
} ts_onnx_external;

typedef struct {
    int64_t ir_version;
    const char *producer, *producer_version;
    ts_onnx_opsets opsets;
    ts_onnx_graph graph;
    int function_count, property_count;
    ts_onnx_function *functions;
    ts_onnx_property *properties;

    ts_storage *file;
    struct stat found;
    const char *folder; // absolute; NULL for bytes in memory
    int external_count;
    ts_onnx_external *externals;
    ts_arena arena; // holds all the structs and names
} ts_onnx_model;

// Whether a file that starts so is a model.
bool ts_onnx_probe(const uint8_t *bytes, size_t size);

// From `bytes` if they are given, and else from the path.
ts_onnx_model *ts_onnx_open(const char *path, const ts_storage *bytes);
void ts_onnx_close(ts_onnx_model *model);

// Fails if the file, or one of its weights, has been written to under its mapping.
ts_status ts_onnx_require_unchanged(const ts_onnx_model *model);

// As ts_onnx_open, with nothing parsed: for a file that holds one value.
ts_onnx_model *ts_onnx_map(const char *path, const ts_storage *bytes);

static inline ts_wire ts_onnx_contents(const ts_onnx_model *file) {
    const uint8_t *start = (const uint8_t *)file->file->base;
    return (ts_wire){start, start + file->file->bytes};
}

// The value of such a file, as a tensor or a collection. Only `port` can tell which kind of message
// it is; NULL means a tensor.
ts_tensor *ts_onnx_read_value(ts_onnx_model *file, const ts_onnx_port *port);
ts_wire ts_onnx_value_name(const ts_onnx_model *file);

// Whether a file that starts so is a TensorProto.
bool ts_onnx_probe_tensor(const uint8_t *bytes, size_t size);

// Fills in a model that ts_onnx_map gave.
ts_status ts_onnx_parse_model(ts_onnx_model *model);

ts_status ts_onnx_require_well_formed(ts_wire message, const char *part);
ts_status ts_onnx_parse_tensor(ts_arena *arena, ts_wire message, void *tensor);

// The types that a graph declares for its inner values, which only shape inference reads.
ts_status ts_onnx_parse_inner_ports(ts_arena *arena, const ts_onnx_graph *graph,
                                    ts_onnx_port **ports, int *count);

// The size of its elements as raw data.
size_t ts_onnx_stored_bytes(const ts_onnx_tensor *tensor);

// The dtype for one of ONNX's numbers.
ts_status ts_onnx_dtype(int64_t number, ts_dtype *dtype);

// The reverse, or 0.
int ts_onnx_dtype_number(ts_dtype dtype);

// The elements of a tensor: a read-only view of the file when they lie there aligned and whole.
ts_tensor *ts_onnx_load(ts_onnx_model *model, const ts_onnx_tensor *tensor);

// Notes which files hold the weights now, so that no others are taken for them later. One that is
// missing is an error only when it is needed.
ts_status ts_onnx_find_externals(ts_onnx_model *model);

// For a model in memory that was made from another: its external weights are that one's.
ts_status ts_onnx_share_externals(ts_onnx_model *model, const ts_onnx_model *origin);

// A model that is made in memory leaves large weights where they are. It names them as external
// data, and is then given the storage for each location. Those are absolute, so no file has one.
ts_status ts_onnx_attach(ts_onnx_model *model, const char *location, ts_storage *storage);

// Whether the paths of the model and its weights still lead to what was found.
bool ts_onnx_is_as_found(const ts_onnx_model *model, const char *path);

// The bytes of a tensor that is stored in another file, which stays mapped with the model. They
// are `needed` long unless the tensor says otherwise.
ts_storage *ts_onnx_external_data(ts_onnx_model *model, const ts_onnx_tensor *tensor, size_t needed,
                                  ts_wire *bytes);

#endif
