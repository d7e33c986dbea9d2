/* Writing batch memory. A batch is far larger than the cache and is next read by another core
 * or a GPU, so long runs bypass the cache where that is faster: on all but the Skylake family of
 * Xeons, where one core streams slowly, and plain stores with the line fetched ahead win. */
#pragma once
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* Compiles a loop twice. The dynamic linker picks the vector width that the processor has. */
#if defined(__x86_64__) && defined(__GLIBC__) && __has_attribute(target_clones)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define CLAMP(v, low, high) LESSER(GREATER(v, low), high)

enum { DONE, NO_MEMORY, BAD_RLE };
enum { CACHE_LINE = 64, FETCH_DISTANCE = 2048 };

static int streaming = 1;

static void choose_stores(void) {
#ifdef __x86_64__
    __builtin_cpu_init();
    /* Of Intel's processors, only that family has AVX-512 without VBMI. */
    streaming = !(__builtin_cpu_supports("avx512bw") && !__builtin_cpu_supports("avx512vbmi"));
#endif
}

#ifdef __SSE2__
/* Asks for a later cache line, to write to. A prefetch never faults. */
static inline void fetch_ahead(const void *address) {
    __asm__("prefetchw (%0)" : : "r"((uintptr_t)address + FETCH_DISTANCE));
}

static inline void store_line(float *to, __m128 a, __m128 b, __m128 c, __m128 d, int streams) {
    if (streams) {
        _mm_stream_ps(to, a), _mm_stream_ps(to + 4, b), _mm_stream_ps(to + 8, c), _mm_stream_ps(to + 12, d);
    } else {
        fetch_ahead(to);
        _mm_store_ps(to, a), _mm_store_ps(to + 4, b), _mm_store_ps(to + 8, c), _mm_store_ps(to + 12, d);
    }
}
#endif

static inline size_t bytes_to_line(const void *address, size_t limit) {
    return LESSER(-(uintptr_t)address % CACHE_LINE, limit);
}

static inline void store_copy(void *target, const void *source, size_t bytes) {
    char *to = target;
    const char *from = source;
    size_t done = bytes_to_line(to, bytes);
    memcpy(to, from, done);
#ifdef __SSE2__
    for (int streams = streaming; done + CACHE_LINE <= bytes; done += CACHE_LINE) {
        const float *line = (const float *)(from + done);
        store_line((float *)(to + done), _mm_loadu_ps(line), _mm_loadu_ps(line + 4), _mm_loadu_ps(line + 8),
                   _mm_loadu_ps(line + 12), streams);
    }
#endif
    memcpy(to + done, from + done, bytes - done);
}

/* Orders streamed stores before later ones, and before another thread reads them. */
static inline void stream_fence(void) {
#ifdef __SSE2__
    _mm_sfence();
#endif
}

static inline void store_fill(float *to, float value, size_t count) {
    size_t done = 0, head = bytes_to_line(to, count * sizeof(float)) / sizeof(float);
    while (done < head) to[done++] = value;
#ifdef __SSE2__
    __m128 four = _mm_set1_ps(value);
    for (int streams = streaming; done + 16 <= count; done += 16) store_line(to + done, four, four, four, four, streams);
#endif
    for (size_t left = count - done; left; left--) to[count - left] = value;
}

/* Writes consecutive lines of any length as whole cache lines. A cache line that is only partly
 * streamed has to be fetched from memory first. */
typedef struct {
    char *target, *buffer; /* the buffer has room for a line and a cache line */
    size_t held;
} Writer;

static inline void *next_line(Writer *w) { return w->buffer + w->held; }

static inline void write_line(Writer *w, size_t bytes) {
    size_t total = w->held + bytes;
    w->held = LESSER((uintptr_t)(w->target + total) % CACHE_LINE, total);
    store_copy(w->target, w->buffer, total - w->held);
    memmove(w->buffer, w->buffer + total - w->held, w->held);
    w->target += total - w->held;
}

static inline void finish_lines(Writer *w) { memcpy(w->target, w->buffer, w->held); }
