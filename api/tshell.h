/* libtshell: ONNX models from C.
 *
 * A function that fails gives NULL or a negative number, and leaves a message for its thread.
 *
 * Any thread may call any function at any time, except that a model or an array must not be used
 * once it has been freed. The runs of one model take turns, and those of different models go on at
 * once.
 */
#ifndef TSHELL_H
#define TSHELL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TSHELL_MAX_RANK 16

enum {
    TSHELL_OK = 0,
    TSHELL_ERROR = -1,
    TSHELL_TOO_SMALL = -2 /* an output did not fit its buffer */
};

/* Element types are ONNX's numbers for them. These are the usual ones. */
enum {
    TSHELL_NO_TENSOR = 0, /* a sequence, a map, or not declared */
    TSHELL_FLOAT32 = 1,
    TSHELL_UINT8 = 2,
    TSHELL_INT8 = 3,
    TSHELL_UINT16 = 4,
    TSHELL_INT16 = 5,
    TSHELL_INT32 = 6,
    TSHELL_INT64 = 7,
    TSHELL_STRING = 8, /* as an input, its elements are pointers to terminated strings */
    TSHELL_BOOL = 9,
    TSHELL_FLOAT16 = 10,
    TSHELL_FLOAT64 = 11,
    TSHELL_UINT32 = 12,
    TSHELL_UINT64 = 13,
    TSHELL_BFLOAT16 = 16
};

typedef struct tshell_model tshell_model;

/* A tensor on any device, or a sequence or a map. Each function that gives one gives a reference,
 * which the caller ends with tshell_array_free. Its memory lasts as long as any reference does. */
typedef struct tshell_array tshell_array;

/* As <dlpack/dlpack.h> declares it, from version 1 on. */
struct DLManagedTensorVersioned;

/* A row-major array in the caller's memory, or a model's declaration of one. */
typedef struct {
    const char *name; /* NULL stands for the input or output at the same place */
    int32_t dtype;
    int32_t rank;                   /* -1 where a model declares none */
    int64_t shape[TSHELL_MAX_RANK]; /* -1 for a length that a model leaves open */
    void *data;
    size_t bytes;
} tshell_tensor;

const char *tshell_version(void);

/* The message of this thread's last failure, valid until its next call. */
const char *tshell_last_error(void);

/* The threads that each run may compute on, its caller included. It holds for the whole process. */
int tshell_set_threads(int count);

tshell_model *tshell_model_open(const char *path);
void tshell_model_free(tshell_model *model);

/* "cpu", "cuda" or "cuda:N". Buffers are in host memory whatever the device. */
int tshell_model_set_device(tshell_model *model, const char *device);

/* The version of a domain that the model imports. NULL or "" is the default domain. */
int64_t tshell_model_opset(const tshell_model *model, const char *domain);

/* The inputs are those that have no default. Names live as long as the model. */
int tshell_model_input_count(const tshell_model *model);
int tshell_model_output_count(const tshell_model *model);
int tshell_model_input(const tshell_model *model, int index, tshell_tensor *declared);
int tshell_model_output(const tshell_model *model, int index, tshell_tensor *declared);

/* Every value of the graph: its inputs, its weights, and what its nodes make. Any of them can be
 * asked for, and any can be fed. */
int tshell_model_value_count(const tshell_model *model);
const char *tshell_model_value_name(const tshell_model *model, int index);

typedef struct {
    const char *name; /* NULL stands for the input or output at the same place */
    tshell_array *array;
} tshell_value;

/* Computes the values that `outputs` names, and no more than they need. It sets each `array` to a
 * new one on the model's device, or after a failure to NULL. Inputs are read where they lie and
 * never written to; those in host memory are copied to a model on a card. */
int tshell_model_compute(tshell_model *model, const tshell_value *inputs, int input_count,
                         tshell_value *outputs, int output_count);

/* The same on buffers, which are copied in and out. For each, the caller sets
 * `name`, `data`, and `bytes` to the room there. The run sets `dtype`, `rank` and `shape`, and
 * `bytes` to the size of the result, also when it gives TSHELL_TOO_SMALL. Strings come out one
 * after another, each terminated. */
int tshell_model_run(tshell_model *model, const tshell_tensor *inputs, int input_count,
                     tshell_tensor *outputs, int output_count);

/* A copy of a buffer. */
tshell_array *tshell_array_copy(const tshell_tensor *buffer);

/* An array over the buffer itself, which must be aligned for its elements; a bool is 0 or 1. Once
 * nothing uses it, `release` is called with `context`, unless it is NULL or this has failed. */
tshell_array *tshell_array_wrap(const tshell_tensor *buffer, void (*release)(void *context),
                                void *context);

/* Neither copies. The first takes the tensor over, unless it fails. Whoever gets the result of the
 * second calls its deleter. On a card, both wait for the work that is queued in tshell's stream
 * and in the legacy default stream. */
tshell_array *tshell_array_from_dlpack(struct DLManagedTensorVersioned *tensor);
struct DLManagedTensorVersioned *tshell_array_to_dlpack(const tshell_array *array);

void tshell_array_free(tshell_array *array);

/* Sets `dtype`, `rank` and `shape`. For numbers that lie row-major in host memory, as the results
 * of a model on the CPU do, `data` and `bytes` are the array's own; otherwise NULL and 0. */
int tshell_array_describe(const tshell_array *array, tshell_tensor *description);

/* Copies any tensor into a buffer, as tshell_model_run does with an output. */
int tshell_array_read(const tshell_array *array, tshell_tensor *buffer);

/* "cpu" or "cuda:N". */
const char *tshell_array_device(const tshell_array *array);

/* A copy on that device, or another reference if it is there already. */
tshell_array *tshell_array_to_device(const tshell_array *array, const char *device);

enum {
    TSHELL_KIND_TENSOR,
    TSHELL_KIND_SEQUENCE,
    TSHELL_KIND_MAP,    /* its items are a vector of keys and a vector of values */
    TSHELL_KIND_NOTHING /* an optional without a value; it has no items */
};

int tshell_array_kind(const tshell_array *array);

/* For any kind but a tensor. The third takes references of its own to the items. */
int tshell_array_item_count(const tshell_array *array);
tshell_array *tshell_array_item(const tshell_array *array, int index);
tshell_array *tshell_array_collect(int kind, tshell_array *const *items, int count);

enum { TSHELL_NO_GRAPH, TSHELL_GRAPH_JSON, TSHELL_GRAPH_DOT };
enum { TSHELL_KEEP_GOING, TSHELL_FAIL_FAST };

/* What `tshell run FOLDER -v VERBOSITY` does, with the same output. TSHELL_OK means that it passed.
 * Calls from several threads take turns. */
int tshell_run_folder(const char *folder, int verbosity, int graph_format, int mode);

#ifdef __cplusplus
}
#endif

#endif
