// A helper process, from the side of tshell, and the blobs that it knows by their numbers.
#ifndef TS_H5_PROCESS_H
#define TS_H5_PROCESS_H

#include <sys/types.h>

#include "io/helper/channel.h"
#include "io/store/blob.h"

typedef struct {
    int64_t number;
    ts_blob *blob;
} h5_lent_blob;

// It starts as zeros.
typedef struct {
    pid_t id;           // 0 unless it runs
    int64_t generation; // how often it has been started
    int64_t last_number;
    int lent_count;
    h5_lent_blob *lent;
    ts_channel channel;
} h5_process;

// Unless it runs already.
ts_status h5_process_start(h5_process *process);

// Ends it, and gives its status as waitpid does.
int h5_process_stop(h5_process *process);

// Gives the blob's number, which is never used again; or -1.
int64_t h5_process_lend(h5_process *process, ts_blob *blob);
ts_blob *h5_process_find(const h5_process *process, int64_t number);
void h5_process_take_back(h5_process *process, int64_t number);

#endif
