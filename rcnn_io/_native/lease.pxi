cdef extern from "lease.h" nogil:
    enum: MOST_AXES
    ctypedef struct Managed:
        int32_t ndim
        uint8_t bits
        int64_t *shape
    int32_t loans_of(const void *block)
    Managed *start_lease(Managed *block, const int64_t *shape, int ndim, int code, int bits)


cdef extern from *:
    """
    #include <sys/mman.h>
    #ifndef MADV_HUGEPAGE
    #define MADV_HUGEPAGE MADV_NORMAL
    #endif
    """
    enum: MADV_HUGEPAGE
    int madvise(void *start, size_t length, int advice)


BLOCK_HEADER = CACHE_LINE


def prepare_block(uint8_t[::1] block not None):
    require(block.shape[0] >= CACHE_LINE, "the block has no room for its header")
    block[:CACHE_LINE] = 0
    cdef uintptr_t start = <uintptr_t>&block[0], skipped = -start % 4096
    if block.shape[0] >= 2**22:  # a hint: first touches cost half as much on huge pages
        madvise(<void *>(start + skipped), block.shape[0] - skipped, MADV_HUGEPAGE)


def loans(const uint8_t[::1] block not None):
    require(block.shape[0] >= CACHE_LINE, "the block has no room for its header")
    return loans_of(&block[0])


def lease(uintptr_t block, shape, int code, int bits):
    cdef Managed *whole = <Managed *>block
    cdef int64_t axes[MOST_AXES]
    cdef int ndim = len(shape)
    cdef double size = bits / 8
    require(0 < ndim <= MOST_AXES and bits > 0 and whole != NULL and whole.ndim == 1, "wrong shape")
    for i in range(ndim):
        axes[i] = shape[i]
        require(axes[i] > 0, "an axis is empty")
        size *= axes[i]
    require(size + CACHE_LINE <= whole.shape[0] * (whole.bits // 8), "the block is too small")
    cdef Managed *tensor = start_lease(whole, axes, ndim, code, bits)
    if tensor == NULL:
        raise MemoryError
    return <uintptr_t>tensor
