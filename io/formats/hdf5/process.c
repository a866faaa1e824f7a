#include "io/formats/hdf5/process.h"

#include <unistd.h>

#include "base/heap.h"
#include "io/formats/hdf5/protocol.h"
#include "io/helper/process.h"

ts_status h5_process_start(h5_process *p) {
    static const ts_module module = {.name = "hdf5", .package = "libhdf5-dev"};
    if (p->id)
        return TS_OK;
    int old_socket = p->channel.socket;
    TS_TRY(ts_process_start(H5_HELPER_NAME, &module, &p->id, &p->channel));
    if (p->generation++ > 0)
        close(old_socket);
    return TS_OK;
}

int h5_process_stop(h5_process *p) {
    int status = p->id ? ts_process_stop(p->id, &p->channel) : 0;
    p->id = 0;
    while (p->lent_count > 0)
        ts_blob_release(p->lent[--p->lent_count].blob);
    return status;
}

int64_t h5_process_lend(h5_process *p, ts_blob *blob) {
    h5_lent_blob *lent = TS_APPEND(p->lent, p->lent_count);
    if (!lent)
        return -1;
    *lent = (h5_lent_blob){++p->last_number, ts_blob_retain(blob)};
    return lent->number;
}

// The newest are the likeliest.
static int place_of(const h5_process *p, int64_t number) {
    int place = p->lent_count - 1;
    while (place >= 0 && p->lent[place].number != number)
        place--;
    return place;
}

ts_blob *h5_process_find(const h5_process *p, int64_t number) {
    int place = place_of(p, number);
    return place < 0 ? NULL : p->lent[place].blob;
}

void h5_process_take_back(h5_process *p, int64_t number) {
    int place = place_of(p, number);
    if (place < 0)
        return;
    ts_blob_release(p->lent[place].blob);
    p->lent[place] = p->lent[--p->lent_count];
}
