#include "io/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/engine.h"
#include "io/file.h"
#include "tensor/heap.h"

// A symbolic link stays, and the file that it names is replaced.
static char *find_target(const char *path) {
    struct stat info;
    if (stat(path, &info))
        return ts_heap_format("%s", path);
    if (!S_ISREG(info.st_mode))
        return ts_fail_null("that is %s, not a file",
                            S_ISDIR(info.st_mode) ? "a folder" : "a pipe or a device");
    char *target = access(path, W_OK) ? NULL : realpath(path, NULL);
    return target ? target : (ts_file_fail_system(), NULL);
}

// An empty file beside the target, with a name that nothing else has.
static char *reserve_draft(const char *target) {
    const char *slash = strrchr(target, '/');
    int folder = slash ? (int)(slash - target) + 1 : 0;
    for (int attempt = 0;; attempt++) {
        char *draft =
            ts_heap_format("%.*s.tshell-%d-%d.part", folder, target, (int)getpid(), attempt);
        int descriptor = draft ? open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666) : -1;
        if (descriptor >= 0)
            close(descriptor);
        if (!draft || descriptor >= 0)
            return draft;
        bool taken = errno == EEXIST;
        ts_file_fail_system();
        free(draft);
        if (!taken)
            return NULL;
    }
}

static ts_writer *start(const ts_engine *engine, const char *path,
                        const ts_write_options *options) {
    const ts_format *format = engine->load();
    char *target = format ? find_target(path) : NULL,
         *draft = target ? reserve_draft(target) : NULL;
    ts_writer *writer = draft ? format->create(draft, options) : NULL;
    if (writer) {
        writer->draft = draft, writer->target = target;
        return writer;
    }
    if (draft)
        unlink(draft);
    free(draft);
    free(target);
    ts_error_prefix("%s", path);
    return NULL;
}

ts_writer *ts_writer_new(const char *path, const ts_write_options *options) {
    const ts_engine *engine = ts_engine_for_writing(path);
    return engine ? start(engine, path, options) : NULL;
}

static ts_status publish(const char *draft, const char *target) {
    struct stat old;
    if (stat(target, &old) == 0)
        chmod(draft, old.st_mode & 0777);
    return rename(draft, target) ? ts_file_fail_system() : TS_OK;
}

ts_status ts_writer_end(ts_writer *writer, bool keep) {
    char *draft = writer->draft, *target = writer->target;
    ts_status status = writer->methods->close(writer, keep);
    if (keep && status == TS_OK)
        status = publish(draft, target);
    if (!keep || status)
        unlink(draft);
    free(draft);
    free(target);
    return status;
}
