/* libtshell: ONNX models from C.
 *
 * A function that fails gives NULL or a negative number, and leaves a message for its thread.
 *
 * Any thread may call any function at any time, except that a model must not be used once
 * tshell_model_free has been called on it. The runs of one model take turns, and those of different
 * models go on at once.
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

/* Computes the outputs that are listed, which may also name inner values. For each, the caller sets
 * `name`, `data`, and `bytes` to the room there. The run sets `dtype`, `rank` and `shape`, and
 * `bytes` to the size of the result, also when it gives TSHELL_TOO_SMALL. Strings come out one
 * after another, each terminated. */
int tshell_model_run(tshell_model *model, const tshell_tensor *inputs, int input_count,
                     tshell_tensor *outputs, int output_count);

enum { TSHELL_NO_GRAPH, TSHELL_GRAPH_JSON, TSHELL_GRAPH_DOT };
enum { TSHELL_KEEP_GOING, TSHELL_FAIL_FAST };

/* What `tshell run FOLDER -v VERBOSITY` does, with the same output. TSHELL_OK means that it passed.
 * Calls from several threads take turns. */
int tshell_run_folder(const char *folder, int verbosity, int graph_format, int mode);

#ifdef __cplusplus
}
#endif

#endif
