/* One pass from decoded pixels to a row of the batch: mirror, crop, resize, reorder the channels,
 * normalise and pad. The fixed-point arithmetic is that of cv2.resize on 8-bit images. */
#pragma once
#include <math.h>
#include "store.h"

enum { ONE = 2048 }; /* the sum of two interpolation weights */

typedef struct {
    int source;          /* pixels in the decoded image */
    double scale, shift; /* output = scale * source + shift, at pixel edges; negative mirrors */
    int image, padded, canvas; /* where the image, its stride padding and the tensor end */
} Axis;

typedef struct {
    const uint8_t *pixels; /* (y.source, x.source, 3) */
    void *out;             /* (planes, y.canvas, x.canvas) */
    Axis x, y;
    int planes, as_bytes, channel[3];
    float mean[3], gain[3];
} Resampling;

typedef struct {
    int first, second;
    int16_t first_weight, second_weight;
} Taps;

/* The two source pixels behind output pixel `i`. */
static Taps taps_at(const Axis *axis, int i) {
    int mirrored = axis->scale < 0, last = axis->source - 1;
    double shift = mirrored ? axis->shift + axis->scale * axis->source : axis->shift;
    float at = (float)CLAMP((i + 0.5 - shift) * (1 / fabs(axis->scale)) - 0.5, -1.0, last + 1.0);
    int before = (int)floorf(at), first = CLAMP(before, 0, last), second = LESSER(before + 1, last);
    float fraction = at - before;
    return (Taps){mirrored ? last - first : first, mirrored ? last - second : second,
                  (int16_t)lrintf((1 - fraction) * ONE), (int16_t)lrintf(fraction * ONE)};
}

typedef struct {
    int32_t *offset;         /* per column: where its two adjacent source pixels start */
    uint32_t *left, *right;  /* per column: their weights */
    uint64_t *pairs;         /* per column: their six bytes */
    uint8_t *source;         /* one source row, with room to read past its end */
    int16_t *rows[2];        /* the last two source rows at the output's width, plane by plane */
    int cached[2];
    void *line;              /* one output row */
} Scratch;

VECTORISED static void blend_columns(const uint64_t *restrict pairs, const uint32_t *restrict left,
                                     const uint32_t *restrict right, int16_t *restrict red,
                                     int16_t *restrict green, int16_t *restrict blue, int n) {
    for (int x = 0; x < n; x++) {
        uint32_t a = (uint32_t)pairs[x], b = (uint32_t)(pairs[x] >> 24);
        red[x] = ((a & 255) * left[x] + (b & 255) * right[x]) >> 4;
        green[x] = ((a >> 8 & 255) * left[x] + (b >> 8 & 255) * right[x]) >> 4;
        blue[x] = ((a >> 16 & 255) * left[x] + (b >> 16 & 255) * right[x]) >> 4;
    }
}

/* Source row `y` at the output's width. Neighbouring rows never share a slot. */
static const int16_t *widened_row(const Resampling *job, Scratch *s, int y) {
    int slot = y & 1, n = job->x.image;
    if (s->cached[slot] != y) {
        size_t bytes = (size_t)job->x.source * 3;
        const uint8_t *source = memcpy(s->source, job->pixels + y * bytes, bytes);
        const int32_t *restrict offset = s->offset;
        uint64_t *restrict pairs = s->pairs;
        for (int x = 0; x < n; x++) memcpy(pairs + x, source + offset[x], 8);
        int16_t *row = s->rows[slot];
        blend_columns(pairs, s->left, s->right, row, row + n, row + 2 * n, n);
        s->cached[slot] = y;
    }
    return s->rows[slot];
}

static inline int16_t blend(int16_t a, int16_t b, Taps t) {
    int16_t sum = (int16_t)(a * t.first_weight >> 16) + (int16_t)(b * t.second_weight >> 16) + 2;
    return sum >> 2;
}

VECTORISED static void blend_to_floats(const int16_t *a, const int16_t *b, Taps t, float mean,
                                       float gain, float *restrict out, int n) {
    for (int x = 0; x < n; x++) out[x] = (blend(a[x], b[x], t) - mean) * gain;
}

VECTORISED static void blend_to_bytes(const int16_t *a, const int16_t *b, Taps t,
                                      uint8_t *restrict out, int n) {
    for (int x = 0; x < n; x++) out[x] = (uint8_t)blend(a[x], b[x], t);
}

static void write_row(const Resampling *job, Scratch *s, int y) {
    size_t bytes = job->x.canvas * (job->as_bytes ? 1 : sizeof(float));
    int image = y < job->y.image ? job->x.image : 0, padded = y < job->y.padded ? job->x.padded : 0;
    Taps taps = taps_at(&job->y, y);
    const int16_t *above = image ? widened_row(job, s, taps.first) : s->rows[0];
    const int16_t *below = image ? widened_row(job, s, taps.second) : s->rows[0];
    for (int p = 0; p < job->planes; p++) {
        const int16_t *a = above + job->channel[p] * image, *b = below + job->channel[p] * image;
        if (job->as_bytes) {
            blend_to_bytes(a, b, taps, s->line, image);
            memset((char *)s->line + image, 0, job->x.canvas - image);
        } else {
            float *line = s->line, black = (0 - job->mean[p]) * job->gain[p];
            blend_to_floats(a, b, taps, job->mean[p], job->gain[p], line, image);
            for (int x = image; x < padded; x++) line[x] = black;
            memset(line + padded, 0, (job->x.canvas - padded) * sizeof(float));
        }
        stream_copy((char *)job->out + ((size_t)p * job->y.canvas + y) * bytes, s->line, bytes);
    }
}

static int resample(const Resampling *job) {
    size_t n = job->x.image;
    Scratch s = {malloc(4 * n), malloc(4 * n), malloc(4 * n), malloc(8 * n),
                 calloc((size_t)job->x.source + 3, 3), {malloc(6 * n), malloc(6 * n)}, {-1, -1},
                 malloc(job->x.canvas * sizeof(float))};
    void *owned[] = {s.offset, s.left, s.right, s.pairs, s.source, s.rows[0], s.rows[1], s.line};
    int status = DONE;
    for (int i = 0; i < 8; i++)
        if (!owned[i]) status = NO_MEMORY;
    if (status == DONE) {
        for (int x = 0; x < job->x.image; x++) {
            Taps t = taps_at(&job->x, x);
            s.offset[x] = 3 * LESSER(t.first, t.second);
            s.right[x] = t.first < t.second ? t.second_weight : t.first > t.second ? t.first_weight : 0;
            s.left[x] = t.first_weight + t.second_weight - s.right[x];
        }
        for (int y = 0; y < job->y.canvas; y++) write_row(job, &s, y);
    }
    for (int i = 0; i < 8; i++) free(owned[i]);
    return status;
}
