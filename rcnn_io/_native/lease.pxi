cdef extern from "lease.h" nogil:
    enum: MOST_AXES
    ctypedef struct Managed:
        void *data
        int32_t ndim
        uint8_t bits
        int64_t *shape
        void (*deleter)(Managed *) noexcept nogil
    int32_t loans_of(const void *block)
    Managed *start_lease(Managed *whole, void *block, const int64_t *shape, int ndim, int code, int bits)


cdef extern from *:
    """
    #include <sys/mman.h>
    #ifndef MADV_HUGEPAGE
    #define MADV_HUGEPAGE MADV_NORMAL
    #endif
    typedef int (*Export)(void *array, Managed **out);
    typedef int (*Import)(Managed *tensor, _Bool transient, void **out);
    """
    enum: MADV_HUGEPAGE
    int madvise(void *start, size_t length, int advice)
    ctypedef int (*Export)(void *array, Managed **out) noexcept
    ctypedef int (*Import)(Managed *tensor, bint transient, void **out) noexcept


BLOCK_HEADER = CACHE_LINE


cdef class Lender:
    cdef Export export
    cdef Import adopt
    cdef Managed *whole
    cdef void *array
    cdef char *block
    cdef size_t size

    def __cinit__(self, uintptr_t array, uintptr_t export, uintptr_t adopt, size_t offset, size_t size):
        require(array and export and adopt, "an address is null")
        self.array, self.export, self.adopt = <void *>array, <Export>export, <Import>adopt
        require(self.export(self.array, &self.whole) == 0, "the array has no DLPack form")
        require(self.whole.ndim == 1, "a block has one axis")
        cdef size_t total = self.whole.shape[0] * (self.whole.bits // 8)
        require(offset % CACHE_LINE == 0 and offset <= total and size <= total - offset, "the block is outside")
        require(size >= CACHE_LINE, "the block has no room for its header")
        self.block = <char *>self.whole.data + offset
        self.size = size
        (<int32_t *>self.block)[0] = 0
        cdef uintptr_t start = <uintptr_t>self.block, skipped = -start % 4096
        if self.size >= 2**22:  # a hint: first touches cost half as much on huge pages
            madvise(<void *>(start + skipped), self.size - skipped, MADV_HUGEPAGE)

    def __dealloc__(self):
        if self.whole != NULL:
            self.whole.deleter(self.whole)

    @property
    def address(self):
        return <uintptr_t>self.block + CACHE_LINE

    @property
    def loans(self):
        return loans_of(self.block)

    def lend(self, shape, int code, int bits):
        cdef int64_t axes[MOST_AXES]
        cdef int ndim = len(shape)
        cdef double size = bits / 8
        cdef Managed *whole
        cdef void *handle
        require(0 < ndim <= MOST_AXES and bits > 0, "wrong shape")
        for i in range(ndim):
            axes[i] = shape[i]
            require(axes[i] > 0, "an axis is empty")
            size *= axes[i]
        require(size + CACHE_LINE <= self.size, "the block is too small")
        require(self.export(self.array, &whole) == 0, "the array has no DLPack form")
        cdef Managed *tensor = start_lease(whole, self.block, axes, ndim, code, bits)
        if tensor == NULL:
            whole.deleter(whole)
            raise MemoryError
        require(self.adopt(tensor, False, &handle) == 0, "the loan was refused")
        return <uintptr_t>handle
