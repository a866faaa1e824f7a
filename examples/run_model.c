// Runs a model that gives float32, on ones, and then checks any folders of test data.
//
//   cc run_model.c $(pkg-config --cflags --libs tshell) -o run_model
//   ./run_model digits.onnx [FOLDER...]
#include <stdio.h>
#include <stdlib.h>
#include <tshell.h>

// They are converted to the dtype that the model declares.
static int fill_with_ones(tshell_tensor *x) {
    size_t count = 1;
    for (int i = 0; i < x->rank; i++) {
        x->shape[i] = x->shape[i] < 0 ? 1 : x->shape[i];
        count *= (size_t)x->shape[i];
    }
    uint8_t *values = malloc(count * sizeof *values);
    for (size_t i = 0; values && i < count; i++)
        values[i] = 1;
    x->dtype = TSHELL_UINT8;
    x->data = values;
    x->bytes = count * sizeof *values;
    return values ? TSHELL_OK : TSHELL_ERROR;
}

static int print(const tshell_array *array) {
    tshell_tensor y;
    if (tshell_array_describe(array, &y) != TSHELL_OK)
        return TSHELL_ERROR;
    for (size_t i = 0; i < y.bytes / sizeof(float); i++)
        printf("%g\n", ((const float *)y.data)[i]);
    return TSHELL_OK;
}

static int run(tshell_model *model) {
    tshell_tensor x;
    if (tshell_model_input(model, 0, &x) != TSHELL_OK || fill_with_ones(&x) != TSHELL_OK)
        return TSHELL_ERROR;
    // The array takes the buffer over, and frees it in the end.
    tshell_value input = {x.name, tshell_array_wrap(&x, free, x.data)};
    if (!input.array) {
        free(x.data);
        return TSHELL_ERROR;
    }
    tshell_value output = {NULL, NULL};
    int status = tshell_model_compute(model, &input, 1, &output, 1);
    if (status == TSHELL_OK)
        status = print(output.array);
    tshell_array_free(input.array);
    tshell_array_free(output.array);
    return status;
}

int main(int count, char **words) {
    if (count < 2) {
        fputs("usage: run_model MODEL [FOLDER...]\n", stderr);
        return 2;
    }
    tshell_model *model = tshell_model_open(words[1]);
    int status = model ? run(model) : TSHELL_ERROR;
    tshell_model_free(model);
    for (int i = 2; status == TSHELL_OK && i < count; i++)
        status = tshell_run_folder(words[i], 0, TSHELL_NO_GRAPH, TSHELL_KEEP_GOING);
    if (status != TSHELL_OK)
        fprintf(stderr, "%s\n", tshell_last_error());
    return status != TSHELL_OK;
}
