// The program format-helper: it loads one module, and has it answer questions until tshell hangs
// up. See helper.h.
#include <dlfcn.h>
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/heap.h"
#include "io/helper/helper.h"
#include "io/helper/inside.h"

// Memory for a library's own tables, and for each byte that goes in or out.
static const rlim_t BASE_BYTES = 1 << 30, BYTES_A_BYTE = 16;

// A wrong count in a file then fails to allocate, and does not fill the machine. Sanitizers map far
// more than they use.
static void allow_for(const ts_question *q) {
    rlim_t bytes = (rlim_t)q->room + q->bytes.size;
    ts_helper_allow_time((double)bytes / 16);
    struct rlimit limit;
    getrlimit(RLIMIT_DATA, &limit);
    limit.rlim_cur = TS_MIN(BASE_BYTES + BYTES_A_BYTE * bytes, limit.rlim_max);
#ifndef TS_SANITIZE
    setrlimit(RLIMIT_DATA, &limit);
#endif
}

#ifdef TS_SANITIZE
const char *__asan_default_options(void) {
    return "max_allocation_size_mb=1024";
}
#endif

// With a zero after them.
static char *receive(FILE *in, int64_t size) {
    char *bytes = malloc((size_t)size + 1);
    if (!bytes || fread(bytes, 1, (size_t)size, in) != (size_t)size)
        _exit(1);
    bytes[size] = 0;
    return bytes;
}

static void send_answer(FILE *out, ts_status status, const char *bytes, size_t size) {
    fwrite(&(ts_answer_head){status, (int64_t)size}, sizeof(ts_answer_head), 1, out);
    fwrite(bytes, 1, size, out);
    fflush(out);
}

static void answer(const ts_helped *module, const ts_question *q, FILE *out) {
    ts_bytes made = {0};
    FILE *stream = open_memstream(&made.data, &made.size);
    if (!stream)
        _exit(1);
    ts_status status = module ? module->answer(q, stream) : TS_FAILED;
    bool is_short = ferror(stream);
    if ((fclose(stream) || is_short) && status == TS_OK)
        status = ts_fail("out of memory");
    if (status == TS_OK && (int64_t)made.size > q->room)
        status = ts_fail("the file is damaged: it holds more than it declares");
    if (status == TS_OK)
        send_answer(out, status, made.data, made.size);
    else
        send_answer(out, status, ts_error_message(), strlen(ts_error_message()));
    free(made.data);
}

int main(int count, char **words) {
    if (count != 2) {
        fputs("tshell starts this program when it needs it\n", stderr);
        return 2;
    }
    ts_helper_prepare();
    // Each field needs the same large blocks again, and new pages cost more than decoding does.
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 64 << 20);
    void *library = dlopen(words[1], RTLD_LAZY | RTLD_LOCAL);
    const ts_helped *module = library ? dlsym(library, "ts_module_exports") : NULL;
    if (!module)
        ts_error_set("cannot load a module: %s", dlerror());
    FILE *in = fdopen(TS_HELPER_SOCKET, "r"), *out = fdopen(dup(TS_HELPER_SOCKET), "w");
    for (ts_question_head head; in && out && fread(&head, sizeof head, 1, in) == 1;) {
        ts_question q = {NULL, head.number, head.room, {NULL, (size_t)head.size}};
        allow_for(&q);
        char *asked = receive(in, head.words_size);
        q.words = asked;
        q.bytes.data = receive(in, head.size);
        answer(module, &q, out);
        free(q.bytes.data);
        free(asked);
    }
    _exit(0); // with no clearing up, which a damaged file could turn into a loop
}
