// The driver through which HDF5 reads and writes: it asks tshell.
//
// HDF5's own driver takes two openings of one inode for one file. So a file that has been rewritten
// would be read through the cache of a handle that is still open; and in HDF5 1.10 a dataset of
// strings points at the handle that opened it first, even once that is closed.
#include <endian.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/heap.h"
#include "io/formats/hdf5/helper/h5.h"

enum { KEPT_BLOCKS = 64 };

typedef struct {
    H5FD_t base;
    int64_t blob, size;
    haddr_t allocated;
    bool is_linked, is_writable;
    uint64_t shared_as; // 0 for a file that shares nothing with other openings
    char *path;         // NULL unless it is local
    int descriptor;     // only for HDF5 to look at, once it has asked
} driven_file;

static struct block {
    int64_t blob, start, size;
    char bytes[H5_BLOCK_BYTES];
} blocks[KEPT_BLOCKS];

// What the next opening is for. Only the sources of virtual datasets are shared, since those may
// name one file thousands of times.
static enum { FOR_SOURCE, FOR_LINK, FOR_USER } purpose;
static driven_file offered;

// While it is set, a read of elements only notes where they are.
static h5_extent *wanted_extent;

static ts_status ask(h5_message message, const char *text, h5_answer *answer) {
    ts_channel_send(&h5_parent, &message, sizeof message);
    if (text)
        ts_channel_send_text(&h5_parent, text);
    if (ts_channel_receive(&h5_parent, answer, sizeof *answer))
        _exit(0);
    h5_note_progress(0);
    return answer->status ? ts_fail("tshell could not read the file") : TS_OK;
}

static H5FD_t *keep(driven_file made, const char *path) {
    driven_file *f = ts_heap_zeros(1, sizeof *f);
    made.path = f && path ? ts_heap_format("%s", path) : NULL;
    if (!f || (path && !made.path)) {
        free(f);
        h5_pass_on();
        return NULL;
    }
    made.descriptor = -1;
    *f = made;
    return &f->base;
}

// Only the file that is being opened has a blob, so no link inside it can reach another.
static H5FD_t *open_alone(const char *name, unsigned flags, hid_t access, haddr_t most) {
    (void)name, (void)flags, (void)access, (void)most;
    return purpose == FOR_USER ? keep(offered, NULL) : NULL;
}

static H5FD_t *open_local(const char *name, unsigned flags, hid_t access, haddr_t most) {
    (void)access, (void)most;
    h5_answer answer;
    if (purpose == FOR_USER)
        return keep(offered, name);
    if (flags & H5F_ACC_RDWR)
        return NULL;
    if (ask((h5_message){H5_OPEN_LINKED}, name, &answer))
        h5_pass_on();
    if (answer.status || answer.blob < 0)
        return NULL;
    return keep((driven_file){.blob = answer.blob,
                              .size = answer.size,
                              .is_linked = true,
                              .shared_as = purpose == FOR_SOURCE ? answer.identity : 0},
                name);
}

static herr_t close_file(H5FD_t *file) {
    driven_file *f = (driven_file *)file;
    if (f->is_linked)
        ts_channel_send(&h5_parent, &(h5_message){H5_CLOSE_LINKED, f->blob}, sizeof(h5_message));
    if (f->descriptor >= 0)
        close(f->descriptor);
    free(f->path);
    free(f);
    return 0;
}

// HDF5 asks only whether the result is 0.
static int compare(const H5FD_t *first, const H5FD_t *second) {
    const driven_file *a = (const driven_file *)first, *b = (const driven_file *)second;
    if (a == b || (a->shared_as && a->shared_as == b->shared_as))
        return 0;
    return (uintptr_t)a < (uintptr_t)b ? -1 : 1;
}

// With a descriptor, HDF5 also looks for linked files beside the target of a symbolic link.
static herr_t features(const H5FD_t *file, unsigned long *flags) {
    const driven_file *f = (const driven_file *)file;
    *flags = H5FD_FEAT_AGGREGATE_METADATA | H5FD_FEAT_AGGREGATE_SMALLDATA |
             H5FD_FEAT_ACCUMULATE_METADATA | H5FD_FEAT_DATA_SIEVE;
    if (f && f->path && access(f->path, F_OK) == 0)
        *flags |= H5FD_FEAT_POSIX_COMPAT_HANDLE;
    return 0;
}

static herr_t get_descriptor(H5FD_t *file, hid_t access, void **descriptor) {
    (void)access;
    driven_file *f = (driven_file *)file;
    if (f->descriptor < 0 && f->path)
        f->descriptor = open(f->path, O_PATH | O_CLOEXEC);
    *descriptor = &f->descriptor;
    return 0;
}

static haddr_t get_allocated(const H5FD_t *file, H5FD_mem_t type) {
    (void)type;
    return ((const driven_file *)file)->allocated;
}

static herr_t set_allocated(H5FD_t *file, H5FD_mem_t type, haddr_t end) {
    (void)type;
    ((driven_file *)file)->allocated = end;
    return 0;
}

static haddr_t get_size(const H5FD_t *file, H5FD_mem_t type) {
    (void)type;
    return (haddr_t)((const driven_file *)file)->size;
}

static ts_status fetch(const driven_file *f, int64_t at, char *bytes, int64_t size) {
    TS_TRY(ask((h5_message){H5_READ, f->blob, at, size}, NULL, &(h5_answer){0}));
    return ts_channel_receive(&h5_parent, bytes, (size_t)size);
}

static struct block *oldest_block(void) {
    static int next;
    next = (next + 1) % KEPT_BLOCKS;
    return &blocks[next];
}

void h5_keep_first_bytes(int64_t blob, const ts_tensor *bytes) {
    for (int64_t start = 0; start < bytes->size; start += H5_BLOCK_BYTES) {
        struct block *b = oldest_block();
        b->blob = blob;
        b->start = start;
        b->size = TS_MIN(bytes->size - start, H5_BLOCK_BYTES);
        memcpy(b->bytes, bytes->data + start, (size_t)b->size);
    }
}

static const struct block *block_at(const driven_file *f, int64_t start) {
    for (const struct block *b = blocks; b < blocks + KEPT_BLOCKS; b++)
        if (b->blob == f->blob && b->start == start)
            return b;
    struct block *b = oldest_block();
    b->blob = 0;
    b->start = start;
    b->size = TS_MIN(f->size - start, H5_BLOCK_BYTES);
    if (fetch(f, start, b->bytes, b->size))
        return NULL;
    b->blob = f->blob;
    return b;
}

static ts_status fetch_from_blocks(const driven_file *f, int64_t at, char *bytes, int64_t size) {
    for (int64_t done = 0; done < size;) {
        int64_t skipped = (at + done) % H5_BLOCK_BYTES;
        const struct block *b = block_at(f, at + done - skipped);
        if (!b)
            return TS_FAILED;
        int64_t taken = TS_MIN(size - done, b->size - skipped);
        memcpy(bytes + done, b->bytes + skipped, (size_t)taken);
        done += taken;
    }
    return TS_OK;
}

// HDF5 reads ahead past the end, and expects zeros there.
static bool foresees_index;

void h5_foresee_index(bool is_on) {
    foresees_index = is_on;
}

// HDF5 reads the nodes of a chunk index one by one, and on a server each would be a round trip. A
// node of version 1 has a head, and then keys with a child between each two. With other than the
// usual sizes it gives wrong places, which cost only their fetching.
static void foresee_children(const driven_file *f, const uint8_t *node, size_t size) {
    enum { HEAD_BYTES = 24, CHILDREN = 64, ADDRESS_BYTES = 8 };
    if (size < HEAD_BYTES + CHILDREN * ADDRESS_BYTES || memcmp(node, "TREE\1", 5) != 0 ||
        node[5] == 0)
        return;
    size_t key_bytes = (size - HEAD_BYTES - (size_t)CHILDREN * ADDRESS_BYTES) / (CHILDREN + 1);
    int64_t offsets[H5_MOST_FORESEEN], count = 0;
    for (size_t i = 0; i < TS_MIN((size_t)(node[6] | node[7] << 8), CHILDREN); i++) {
        uint64_t address;
        memcpy(&address, node + HEAD_BYTES + key_bytes + i * (key_bytes + ADDRESS_BYTES),
               sizeof address);
        address = le64toh(address) + f->base.base_addr;
        if (address < (uint64_t)f->size)
            offsets[count++] = (int64_t)address;
    }
    ts_channel_send(&h5_parent, &(h5_message){H5_FORESEE, f->blob, .size = count},
                    sizeof(h5_message));
    ts_channel_send(&h5_parent, offsets, (size_t)count * sizeof *offsets);
}

static herr_t read_bytes(H5FD_t *file, H5FD_mem_t type, hid_t transfer, haddr_t at, size_t size,
                         void *bytes) {
    (void)transfer;
    const driven_file *f = (const driven_file *)file;
    if (wanted_extent && type == H5FD_MEM_DRAW) {
        *wanted_extent = (h5_extent){f->blob, (int64_t)at, (int64_t)size};
        return 0;
    }
    haddr_t end = get_size(file, type);
    size_t there = at < end ? (size_t)TS_MIN(size, end - at) : 0;
    memset((char *)bytes + there, 0, size - there);
    if (there == 0)
        return 0;
    bool is_direct = f->is_writable || there > H5_BLOCK_BYTES;
    if ((is_direct ? fetch : fetch_from_blocks)(f, (int64_t)at, bytes, (int64_t)there))
        return h5_pass_on();
    if (foresees_index && type == H5FD_MEM_BTREE)
        foresee_children(f, bytes, size);
    return 0;
}

// A write is not answered. If it fails, tshell ends this process.
static herr_t write_bytes(H5FD_t *file, H5FD_mem_t type, hid_t transfer, haddr_t at, size_t size,
                          const void *bytes) {
    (void)type, (void)transfer;
    driven_file *f = (driven_file *)file;
    if (!f->is_writable)
        return -1;
    h5_message message = {H5_WRITE, f->blob, (int64_t)at, (int64_t)size};
    uintptr_t source = h5_value ? (uintptr_t)bytes - (uintptr_t)h5_value->data : 0;
    if (h5_value && h5_value->dtype != TS_STRING && source < ts_tensor_bytes(h5_value)) {
        message.kind = H5_WRITE_VALUE;
        message.source = (int64_t)source;
    }
    ts_channel_send(&h5_parent, &message, sizeof message);
    if (message.kind == H5_WRITE)
        ts_channel_send(&h5_parent, bytes, size);
    h5_note_progress(0);
    f->size = TS_MAX(f->size, message.offset + message.size);
    return 0;
}

static herr_t fit_size(H5FD_t *file, hid_t transfer, hbool_t is_closing) {
    (void)transfer, (void)is_closing;
    driven_file *f = (driven_file *)file;
    if (f->is_writable && f->size != (int64_t)f->allocated) {
        f->size = (int64_t)f->allocated;
        ts_channel_send(&h5_parent, &(h5_message){H5_RESIZE, f->blob, .size = f->size},
                        sizeof(h5_message));
    }
    return 0;
}

// tshell has the lock. But only with a driver that can lock does HDF5 heed the mark that a writer
// without one leaves in the file, as those in SWMR mode do.
static herr_t lock_nothing(H5FD_t *file, hbool_t for_writing) {
    (void)file, (void)for_writing;
    return 0;
}

static herr_t unlock_nothing(H5FD_t *file) {
    (void)file;
    return 0;
}

ts_status h5_use_driver(hid_t access, bool is_local, bool changes) {
    static const char *const names[] = {"tshell_blob", "tshell_file", "tshell_change"};
    static hid_t registered[TS_COUNT(names)];
    int kind = changes ? 2 : is_local;
    H5FD_class_t class = {
#ifdef H5FD_CLASS_VERSION
        .version = H5FD_CLASS_VERSION,
        .value = 509 + kind,
#endif
        .name = names[kind],
        .maxaddr = INT64_MAX,
        .fc_degree = H5F_CLOSE_WEAK,
        .open = is_local ? open_local : open_alone,
        .close = close_file,
        .cmp = compare,
        .query = features,
        .get_eoa = get_allocated,
        .set_eoa = set_allocated,
        .get_eof = get_size,
        .get_handle = get_descriptor,
        .read = read_bytes,
        .write = write_bytes,
        .truncate = fit_size,
        .lock = changes ? lock_nothing : NULL,
        .unlock = changes ? unlock_nothing : NULL,
        .fl_map = H5FD_FLMAP_DICHOTOMY};
    if (registered[kind] <= 0)
        registered[kind] = H5FDregister(&class);
    return h5_check(H5Pset_driver(access, registered[kind], NULL));
}

hid_t h5_open_blob(int64_t blob, int64_t size, const char *path, ts_h5_mode mode, hid_t creation,
                   hid_t access) {
    const char *name = path ? path : "(in memory)";
    offered = (driven_file){.blob = blob, .size = size, .is_writable = mode != TS_H5_TO_READ};
    purpose = FOR_USER;
    hid_t file = mode == TS_H5_TO_CREATE
                     ? H5Fcreate(name, H5F_ACC_TRUNC, creation, access)
                     : H5Fopen(name, offered.is_writable ? H5F_ACC_RDWR : H5F_ACC_RDONLY, access);
    purpose = FOR_SOURCE;
    return file;
}

hid_t h5_open_source(const char *path) {
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    hid_t file = h5_use_driver(access, true, false) ? -1 : H5Fopen(path, H5F_ACC_RDONLY, access);
    H5Pclose(access);
    return file;
}

hid_t h5_open_object(hid_t file, const char *path, hid_t links) {
    purpose = FOR_LINK;
    hid_t object = H5Oopen(file, path, links);
    purpose = FOR_SOURCE;
    return object;
}

// HDF5's own call for a chunk's address goes through all the chunks before it. Reading the chunk
// finds it at once, and this driver then learns where it is without reading it.
herr_t h5_locate_chunk(hid_t dataset, const hsize_t *origin, h5_extent *extent, uint32_t *skipped) {
    char unused;
    wanted_extent = extent;
#if H5_VERS_MAJOR >= 2
    herr_t result =
        H5Dread_chunk2(dataset, H5P_DEFAULT, origin, skipped, &unused, &(size_t){SIZE_MAX});
#else
    herr_t result = H5Dread_chunk(dataset, H5P_DEFAULT, origin, skipped, &unused);
#endif
    wanted_extent = NULL;
    return result;
}
