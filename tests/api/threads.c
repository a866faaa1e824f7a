// Uses the C API from many threads at once, for tests/peer/test_api_threads.py, which judges the
// results.
//
//     threads DEVICE THREADS WAVES calm|restless CASE...
//
// A case is a folder. Its ports.txt has the path of a model, and then lines "in NAME BYTES DTYPE
// RANK LENGTH..." and "out NAME BYTES". The files inputs.0 and inputs.1 each hold one set of
// inputs, end to end. A thread adds the outputs of each run to outputs.SET.THREAD in the same way.
//
// Nothing is run before the threads start, so that they also meet in all that is made at first use.
// Each wave has new threads, and the shared models outlive them. Restless threads also change the
// number of workers, move the shared models between devices, and check the folder "checked".
#include <limits.h>
#include <malloc.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/tshell.h"

// On a card, the third run of a model records a tape, and later ones play it.
enum { MOST_PORTS = 32, MOST_THREADS = 64, INPUT_SETS = 2, RUNS = 5 };

typedef struct {
    const char *folder;
    char path[PATH_MAX];
    tshell_model *shared;
    int input_count, output_count;
    tshell_tensor inputs[INPUT_SETS][MOST_PORTS], outputs[MOST_PORTS];
} test_case;

static const char *device;
static bool restless;
static test_case *cases;
static int case_count;
static pthread_barrier_t start;

static void require(bool holds, const char *what) {
    if (holds)
        return;
    fprintf(stderr, "%s failed: %s\n", what, tshell_last_error());
    _Exit(1);
}

static void *allocate(size_t bytes) {
    void *block = calloc(bytes + 1, 1);
    require(block, "calloc");
    return block;
}

static long next_number(char **rest) {
    return strtol(*rest, rest, 10);
}

static void read_port(test_case *c, char *line) {
    char *rest;
    bool is_input = strcmp(strtok_r(line, " ", &rest), "in") == 0;
    tshell_tensor port = {strdup(strtok_r(NULL, " ", &rest))};
    port.bytes = (size_t)next_number(&rest);
    port.dtype = (int32_t)next_number(&rest);
    port.rank = (int32_t)next_number(&rest);
    for (int i = 0; i < port.rank; i++)
        port.shape[i] = next_number(&rest);
    require(c->input_count < MOST_PORTS && c->output_count < MOST_PORTS, "counting the ports");
    if (!is_input) {
        c->outputs[c->output_count++] = port;
        return;
    }
    for (int set = 0; set < INPUT_SETS; set++)
        c->inputs[set][c->input_count] = port;
    c->input_count++;
}

static FILE *open_in(const test_case *c, const char *name, const char *mode) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", c->folder, name);
    FILE *file = fopen(path, mode);
    require(file, path);
    return file;
}

static void read_case(test_case *c, const char *folder) {
    char line[512];
    c->folder = folder;
    FILE *file = open_in(c, "ports.txt", "r");
    require(fgets(c->path, sizeof c->path, file), "reading the model's path");
    c->path[strcspn(c->path, "\n")] = 0;
    while (fgets(line, sizeof line, file))
        read_port(c, line);
    fclose(file);
    for (int set = 0; set < INPUT_SETS; set++) {
        snprintf(line, sizeof line, "inputs.%d", set);
        file = open_in(c, line, "rb");
        for (int i = 0; i < c->input_count; i++) {
            tshell_tensor *input = &c->inputs[set][i];
            input->data = allocate(input->bytes);
            require(fread(input->data, 1, input->bytes, file) == input->bytes, line);
        }
        fclose(file);
    }
    c->shared = tshell_model_open(c->path);
    require(c->shared, c->path);
}

static void run(const test_case *c, tshell_model *model, int set, int thread) {
    tshell_tensor outputs[MOST_PORTS];
    for (int i = 0; i < c->output_count; i++) {
        outputs[i] = c->outputs[i];
        outputs[i].data = allocate(outputs[i].bytes);
    }
    int status = tshell_model_run(model, c->inputs[set], c->input_count, outputs, c->output_count);
    require(status == TSHELL_OK, c->folder);
    char name[64];
    snprintf(name, sizeof name, "outputs.%d.%d", set, thread);
    FILE *file = open_in(c, name, "ab");
    for (int i = 0; i < c->output_count; i++) {
        fwrite(outputs[i].data, 1, outputs[i].bytes, file);
        free(outputs[i].data);
    }
    require(fclose(file) == 0, name);
}

// These take no turn, so they happen during the runs of other threads.
static void inspect(const test_case *c) {
    tshell_tensor port;
    require(tshell_model_input_count(c->shared) == c->input_count, "counting the inputs");
    for (int i = 0; i < c->input_count; i++)
        require(tshell_model_input(c->shared, i, &port) == TSHELL_OK, "describing an input");
    for (int i = 0; i < tshell_model_output_count(c->shared); i++)
        require(tshell_model_output(c->shared, i, &port) == TSHELL_OK, "describing an output");
}

static void fail_on_purpose(const test_case *c, int thread) {
    char name[32];
    snprintf(name, sizeof name, "absent_%d_", thread);
    int status = tshell_model_run(c->shared, NULL, 0, &(tshell_tensor){name}, 1);
    require(status == TSHELL_ERROR && strstr(tshell_last_error(), name), "keeping an error");
}

static void use_case(const test_case *c, int thread) {
    tshell_model *own = tshell_model_open(c->path);
    require(own, c->path);
    require(tshell_model_set_device(own, device) == TSHELL_OK, device);
    for (int i = 0; i < RUNS; i++) {
        if (restless)
            require(tshell_set_threads(1 + (thread + i) % 4) == TSHELL_OK, "setting the threads");
        run(c, own, (thread + i) % INPUT_SETS, thread);
    }
    tshell_model_free(own);
    const char *place = restless && thread % 2 ? "cpu" : device;
    require(tshell_model_set_device(c->shared, place) == TSHELL_OK, place);
    for (int set = 0; set < INPUT_SETS; set++) {
        inspect(c);
        run(c, c->shared, set, thread);
        fail_on_purpose(c, thread);
    }
}

// Two threads start on each case, so that both the same code and different code run at once.
static void *work(void *number) {
    int thread = *(const int *)number;
    pthread_barrier_wait(&start);
    for (int i = 0; i < case_count; i++) {
        use_case(&cases[(thread / 2 + i) % case_count], thread);
        if (restless && i == 0)
            require(tshell_run_folder("checked", 1, TSHELL_NO_GRAPH, TSHELL_KEEP_GOING) == 0,
                    "checking a folder");
    }
    return NULL;
}

static void run_wave(int count) {
    pthread_t threads[MOST_THREADS];
    int numbers[MOST_THREADS];
    for (int i = 0; i < count; i++) {
        numbers[i] = i;
        require(pthread_create(&threads[i], NULL, work, &numbers[i]) == 0, "starting a thread");
    }
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    printf("heap %zu\n", mallinfo2().uordblks);
}

int main(int count, char **words) {
    require(count > 5, "reading the arguments");
    device = words[1];
    int threads = (int)next_number(&words[2]);
    int waves = (int)next_number(&words[3]);
    restless = strcmp(words[4], "restless") == 0;
    require(threads > 0 && threads <= MOST_THREADS, "counting the threads");
    case_count = count - 5;
    cases = allocate((size_t)case_count * sizeof *cases);
    for (int i = 0; i < case_count; i++)
        read_case(&cases[i], words[5 + i]);
    pthread_barrier_init(&start, NULL, (unsigned)threads);
    for (int i = 0; i < waves; i++)
        run_wave(threads);
    for (int i = 0; i < case_count; i++)
        tshell_model_free(cases[i].shared);
    return 0;
}
