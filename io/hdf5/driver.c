// An HDF5 driver that reads from a blob.
#include <string.h>

#include "io/hdf5/h5.h"
#include "tensor/heap.h"

typedef struct {
    H5FD_t base;
    ts_blob *blob;
    haddr_t allocated;
} blob_file;

// Only the file that is being opened has a blob, so no link inside it can reach another.
static _Thread_local ts_blob *offered;

static H5FD_t *open_file(const char *name, unsigned flags, hid_t access, haddr_t most) {
    (void)name, (void)flags, (void)access, (void)most;
    blob_file *file = offered ? ts_heap_zeros(1, sizeof *file) : NULL;
    if (file)
        file->blob = ts_blob_retain(offered);
    return (H5FD_t *)file;
}

static herr_t close_file(H5FD_t *file) {
    ts_blob_release(((blob_file *)file)->blob);
    free(file);
    return 0;
}

static haddr_t get_allocated(const H5FD_t *file, H5FD_mem_t type) {
    (void)type;
    return ((const blob_file *)file)->allocated;
}

static herr_t set_allocated(H5FD_t *file, H5FD_mem_t type, haddr_t end) {
    (void)type;
    ((blob_file *)file)->allocated = end;
    return 0;
}

static haddr_t get_size(const H5FD_t *file, H5FD_mem_t type) {
    (void)type;
    return (haddr_t)((const blob_file *)file)->blob->size;
}

// HDF5 reads ahead past the end, and expects zeros there.
static herr_t read_bytes(H5FD_t *file, H5FD_mem_t type, hid_t transfer, haddr_t at, size_t size,
                         void *bytes) {
    (void)transfer;
    haddr_t end = get_size(file, type);
    size_t there = at < end ? (size_t)TS_MIN(size, end - at) : 0;
    memset((char *)bytes + there, 0, size - there);
    return there && ts_blob_read(((blob_file *)file)->blob, (int64_t)at, bytes, there)
               ? h5_pass_on()
               : 0;
}

static herr_t write_bytes(H5FD_t *file, H5FD_mem_t type, hid_t transfer, haddr_t at, size_t size,
                          const void *bytes) {
    (void)file, (void)type, (void)transfer, (void)at, (void)size, (void)bytes;
    return -1;
}

hid_t h5_open_blob(ts_blob *blob, hid_t access) {
    static const H5FD_class_t class = {
#ifdef H5FD_CLASS_VERSION
        .version = H5FD_CLASS_VERSION,
        .value = 511,
#endif
        .name = "tshell",
        .maxaddr = INT64_MAX,
        .fc_degree = H5F_CLOSE_WEAK,
        .open = open_file,
        .close = close_file,
        .get_eoa = get_allocated,
        .set_eoa = set_allocated,
        .get_eof = get_size,
        .read = read_bytes,
        .write = write_bytes,
        .fl_map = H5FD_FLMAP_DICHOTOMY};
    static hid_t driver;
    driver = driver > 0 ? driver : H5FDregister(&class);
    offered = blob;
    hid_t file = H5Pset_driver(access, driver, NULL) < 0
                     ? -1
                     : H5Fopen("(in memory)", H5F_ACC_RDONLY, access);
    offered = NULL;
    return file;
}
