// The structs of DLPack 1, by which array libraries hand each other tensors. They are declared here
// since Debian 12's header is of version 0.6, which cannot say that a tensor is read-only.
#ifndef TS_DLPACK_H
#define TS_DLPACK_H

#include "tensor/core/device.h"

enum { TS_DL_MAJOR = 1, TS_DL_MINOR = 1 };
enum { TS_DL_READ_ONLY = 1, TS_DL_IS_COPIED = 2 };
enum { TS_DL_CPU = 1, TS_DL_CUDA = 2, TS_DL_CUDA_HOST = 3, TS_DL_CUDA_MANAGED = 13 };

typedef struct {
    int32_t type, number;
} ts_dl_device;

typedef struct {
    uint8_t code, bits;
    uint16_t lanes;
} ts_dl_dtype;

typedef struct {
    void *data;
    ts_dl_device device;
    int32_t rank;
    ts_dl_dtype dtype;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} ts_dl_tensor;

typedef struct DLManagedTensorVersioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct DLManagedTensorVersioned *self);
    uint64_t flags;
    ts_dl_tensor tensor;
} ts_dl_managed;

// What libraries exchanged before version 1.
typedef struct ts_dl_unversioned {
    ts_dl_tensor tensor;
    void *context;
    void (*deleter)(struct ts_dl_unversioned *self);
} ts_dl_unversioned;

ts_dl_device ts_dl_device_of(const ts_device *device);

#endif
