/* Lends part of a DLPack tensor as a new one, and counts the loans that are still out.
 *
 * MXNet calls a DLPack deleter once the last NDArray, slice and queued operator on that memory is
 * gone, which is exactly when the memory may be written again. The call may come from an engine
 * thread, during a fork or at exit, so the deleter must not touch Python. */
#pragma once
#include "store.h"

typedef struct Managed { /* DLManagedTensor */
    void *data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
    void *context;
    void (*deleter)(struct Managed *);
} Managed;

enum { MOST_AXES = 8, DL_CPU = 1 };

typedef struct {
    Managed tensor, *whole;
    void *block;
    int64_t shape[MOST_AXES];
} Lease;

/* A block starts with its count of loans. Its data starts one cache line in. */
static inline int32_t loans_of(const void *block) { return __atomic_load_n((const int32_t *)block, __ATOMIC_ACQUIRE); }

static void end_lease(Managed *tensor) {
    Lease *lease = (Lease *)tensor;
    __atomic_fetch_sub((int32_t *)lease->block, 1, __ATOMIC_RELEASE);
    lease->whole->deleter(lease->whole);
    free(lease);
}

/* `block` lies in `whole`. The loan takes that over, and so keeps the memory alive. */
static Managed *start_lease(Managed *whole, void *block, const int64_t *shape, int ndim, int code, int bits) {
    Lease *lease = malloc(sizeof(Lease));
    if (!lease) return NULL;
    memcpy(lease->shape, shape, ndim * sizeof(int64_t));
    lease->whole = whole;
    lease->block = block;
    lease->tensor = (Managed){(char *)block + CACHE_LINE, DL_CPU, 0, ndim, code, bits, 1,
                              lease->shape, NULL, 0, NULL, end_lease};
    __atomic_fetch_add((int32_t *)block, 1, __ATOMIC_RELAXED);
    return &lease->tensor;
}
