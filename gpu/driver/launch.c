#include "gpu/driver/launch.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "base/heap.h"
#include "gpu/driver/compile.h"
#include "gpu/driver/tape.h"

enum { BUCKETS = 1024, MOST_BLOCKS_Y = 65535, MOST_ARGUMENT_BYTES = 4096 };

typedef struct ts_loaded_kernel {
    struct ts_loaded_kernel *next;
    ts_gpu_kernel kernel;
    CUmodule module;
    CUfunction function;
    int64_t allowed_shared_bytes; // the most dynamic ones that it has asked for
} loaded_kernel;

const char *ts_gpu_number(int number) {
    static const char texts[][3] = {"0",  "1",  "2",  "3",  "4",  "5",  "6",  "7",  "8",
                                    "9",  "10", "11", "12", "13", "14", "15", "16", "17",
                                    "18", "19", "20", "21", "22", "23", "24", "25", "26",
                                    "27", "28", "29", "30", "31", "32"};
    return texts[number];
}

const char *ts_gpu_type(ts_dtype dtype) {
    static const char *const renamed[TS_DTYPE_COUNT] = {[TS_INT4] = "narrow_int4",
                                                        [TS_UINT4] = "narrow_uint4",
                                                        [TS_INT2] = "narrow_int2",
                                                        [TS_UINT2] = "narrow_uint2",
                                                        [TS_DATETIME] = "int64"};
    return renamed[dtype] ? renamed[dtype] : ts_dtype_name(dtype);
}

const char *ts_gpu_word(int bytes) {
    return ts_gpu_type(bytes == 16 ? TS_COMPLEX128 : ts_dtype_of(TS_KIND_UNSIGNED, bytes));
}

const char *ts_gpu_intern(const char *text) {
    static struct interned {
        struct interned *next;
        char text[];
    } * known[BUCKETS];
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    struct interned **list = &known[ts_hash_text(text) % BUCKETS], *found = *list;
    while (found && strcmp(found->text, text) != 0)
        found = found->next;
    if (!found && (found = ts_heap_zeros(1, sizeof *found + strlen(text) + 1))) {
        memcpy(found->text, text, strlen(text) + 1);
        found->next = *list;
        *list = found;
    }
    pthread_mutex_unlock(&lock);
    return found ? found->text : NULL;
}

// Profilers and the sanitizer know a kernel by this: "tshell_map" for map.cu.
typedef struct {
    char text[64];
} entry_name;

static entry_name name_of(const ts_gpu_kernel *kernel) {
    entry_name name;
    const char *stem = kernel->entry ? kernel->entry : kernel->file;
    snprintf(name.text, sizeof name.text, "tshell_%.*s", (int)strcspn(stem, "."), stem);
    return name;
}

static char *write_program(const ts_gpu_kernel *kernel) {
    if (kernel->program)
        return ts_heap_format("%s", kernel->program);
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return ts_fail_null("out of memory");
    fprintf(out, "#define ENTRY %s\n#include \"gpu/kernels/common.cuh\"\n", name_of(kernel).text);
    if (kernel->chain)
        fprintf(out, "#include \"gpu/kernels/chain.cuh\"\n%s", kernel->chain);
    for (int i = 0; i < TS_COUNT(kernel->macros) && kernel->macros[i].name; i++)
        if (kernel->macros[i].value)
            fprintf(out, "#define %s %s\n", kernel->macros[i].name, kernel->macros[i].value);
    fprintf(out, "#include \"gpu/kernels/%s\"\n", kernel->file);
    if (fclose(out) == 0)
        return text;
    free(text);
    return ts_fail_null("out of memory");
}

// The driver may put the code on the card at either call.
static CUresult load_code(const char *code, loaded_kernel *loaded) {
    CUmodule module;
    CUresult result = ts_driver.cuModuleLoadData(&module, code);
    if (result != CUDA_SUCCESS)
        return result;
    const ts_gpu_kernel *kernel = &loaded->kernel;
    result = ts_driver.cuModuleGetFunction(&loaded->function, module,
                                           kernel->program ? kernel->entry : name_of(kernel).text);
    if (result == CUDA_SUCCESS)
        loaded->module = module;
    else
        ts_driver.cuModuleUnload(module);
    return result;
}

// Code needs memory too, and freed blocks may have taken all of it.
static CUresult load_making_room(ts_card *card, const char *code, loaded_kernel *loaded) {
    CUresult result = load_code(code, loaded);
    if (result != CUDA_ERROR_OUT_OF_MEMORY)
        return result;
    ts_card_empty_cache(&card->device);
    return load_code(code, loaded);
}

static ts_status load(ts_card *card, const char *program, loaded_kernel *loaded) {
    CUresult result = CUDA_ERROR_INVALID_IMAGE;
    for (int fresh = 0;
         fresh < 2 && (result == CUDA_ERROR_INVALID_IMAGE || result == CUDA_ERROR_INVALID_PTX);
         fresh++) {
        ts_gpu_code code = {0};
        ts_status status = ts_gpu_compile(program, card->facts.architecture, fresh, &code);
        result = status ? result : load_making_room(card, code.bytes, loaded);
        free(code.bytes);
        TS_TRY(status);
    }
    if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
        return ts_fail("the NVIDIA driver is too old for NVRTC %d.%d: update it",
                       ts_nvrtc.version / 1000, ts_nvrtc.version % 1000 / 10);
    return ts_driver_check(result);
}

static size_t bucket_of(const ts_gpu_kernel *kernel) {
    uintptr_t hash =
        (uintptr_t)kernel->file + (uintptr_t)kernel->chain + (uintptr_t)kernel->program;
    for (int i = 0; i < TS_COUNT(kernel->macros); i++)
        hash = hash * 31 + (uintptr_t)kernel->macros[i].value;
    return (hash ^ hash >> 13) % BUCKETS;
}

static loaded_kernel *find(ts_card *card, const ts_gpu_kernel *kernel) {
    if (!card->loaded && !(card->loaded = ts_heap_zeros(BUCKETS, sizeof(loaded_kernel *))))
        return NULL;
    loaded_kernel **list = &card->loaded[bucket_of(kernel)];
    for (loaded_kernel *known = *list; known; known = known->next)
        if (memcmp(&known->kernel, kernel, sizeof *kernel) == 0)
            return known;
    char *program = write_program(kernel);
    loaded_kernel made = {*list, *kernel}, *added = !program || load(card, program, &made)
                                                        ? NULL
                                                        : ts_heap_zeros(1, sizeof *added);
    free(program);
    if (!added && made.module)
        ts_driver.cuModuleUnload(made.module);
    if (!added)
        return NULL;
    *added = made;
    return *list = added;
}

void ts_card_drop_kernels(ts_card *card) {
    for (int i = 0; card->loaded && i < BUCKETS; i++)
        while (card->loaded[i]) {
            loaded_kernel *first = card->loaded[i];
            card->loaded[i] = first->next;
            ts_driver.cuModuleUnload(first->module);
            free(first);
        }
}

typedef struct {
    CUfunction function;
    unsigned grid[3], block[3], shared_bytes;
    size_t size;
    _Alignas(16) char arguments[MOST_ARGUMENT_BYTES];
} ready_launch;

// One packed buffer, whose size the driver checks against the kernel's.
static ts_status enqueue(ts_card *card, const void *data) {
    const ready_launch *l = data;
    void *packed[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, (void *)l->arguments,
                      CU_LAUNCH_PARAM_BUFFER_SIZE, (void *)&l->size, CU_LAUNCH_PARAM_END};
    return CU(cuLaunchKernel(l->function, l->grid[0], l->grid[1], l->grid[2], l->block[0],
                             l->block[1], l->block[2], l->shared_bytes, card->stream, NULL,
                             l->size ? packed : NULL));
}

// Past 48 KiB, its static shared memory included, a kernel must ask first.
static ts_status allow_shared(loaded_kernel *loaded, int64_t bytes) {
    if (bytes <= loaded->allowed_shared_bytes)
        return TS_OK;
    CUresult result = ts_driver.cuFuncSetAttribute(loaded->function,
                                                   CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                                   (int)TS_MIN(bytes, INT32_MAX));
    if (result == CUDA_ERROR_INVALID_VALUE)
        return ts_fail("the card cannot give a block %" PRId64 " more bytes of shared memory",
                       bytes);
    TS_TRY(ts_driver_check(result));
    loaded->allowed_shared_bytes = bytes;
    return TS_OK;
}

static ts_status start_in_turn(ts_card *card, const ts_gpu_kernel *kernel,
                               const ts_user_launch *l) {
    loaded_kernel *loaded = find(card, kernel);
    if (!loaded || l->grid.dims[0] == 0)
        return loaded ? TS_OK : TS_FAILED;
    if (l->size > MOST_ARGUMENT_BYTES)
        return ts_fail("a kernel takes at most %d bytes of arguments", MOST_ARGUMENT_BYTES);
    TS_TRY(allow_shared(loaded, l->shared_bytes));
    ready_launch ready;
    ready.function = loaded->function;
    ready.shared_bytes = (unsigned)l->shared_bytes;
    ready.size = l->size;
    for (int i = 0; i < 3; i++) {
        ready.grid[i] = (unsigned)l->grid.dims[i];
        ready.block[i] = (unsigned)l->block.dims[i];
    }
    if (l->size)
        memcpy(ready.arguments, l->arguments, l->size);
    card->device.launches++;
    return ts_card_do(card, enqueue, &ready, offsetof(ready_launch, arguments) + l->size);
}

static ts_status start(ts_card *card, const ts_gpu_kernel *kernel, const ts_user_launch *launch) {
    ts_status status = ts_card_take_turn(card, true);
    return ts_card_end_turn(card, status ? status : start_in_turn(card, kernel, launch));
}

ts_status ts_gpu_launch(ts_card *card, const ts_gpu_kernel *kernel, ts_gpu_grid grid,
                        const void *arguments, size_t size) {
    if (grid.x > INT32_MAX || grid.y > MOST_BLOCKS_Y)
        return ts_fail("the work is too large for one launch of %s", kernel->file);
    return start(
        card, kernel,
        &(ts_user_launch){
            .grid = {3, {grid.x, grid.y, 1}}, {3, {TS_GPU_BLOCK, 1, 1}}, 0, arguments, size});
}

ts_status ts_gpu_launch_users(ts_device *device, const ts_user_launch *launch) {
    ts_gpu_kernel kernel = {.program = ts_gpu_intern(launch->program),
                            ts_gpu_intern(launch->entry)};
    return kernel.program && kernel.entry ? start((ts_card *)device, &kernel, launch) : TS_FAILED;
}
