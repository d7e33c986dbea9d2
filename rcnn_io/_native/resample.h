/* One pass from decoded pixels to a row of the batch: mirror, crop, resize, reorder the channels,
 * normalise and pad. The fixed-point arithmetic is that of cv2.resize on 8-bit images. */
#pragma once
#include <math.h>
#include "blend.h"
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
    int32_t *offsets;  /* per column: where its two adjacent source pixels start */
    int16_t *weights;  /* per column: their two weights */
    uint8_t *source;   /* one source row, with room to read past its end */
    int16_t *rows[2];  /* the last two source rows at the output's width, plane by plane */
    int cached[2], close;
    Writer planes[3];
} Scratch;

/* Source row `y` at the output's width. Neighbouring rows never share a slot. */
static const int16_t *widened_row(const Resampling *job, Scratch *s, int y) {
    int slot = y & 1;
    if (s->cached[slot] != y) {
        size_t bytes = (size_t)job->x.source * 3;
        memcpy(s->source, job->pixels + y * bytes, bytes);
        blend_columns(s->source, s->offsets, s->weights, s->close, s->rows[slot], job->x.image);
        s->cached[slot] = y;
    }
    return s->rows[slot];
}

static void write_floats(Writer *w, Rows rows, float mean, float gain, int image, int padded, int canvas) {
    /* Finish the cache line that is open, stream whole ones, then buffer the rest. */
    int done = bytes_to_line(w->target + w->held, image * sizeof(float)) / sizeof(float);
    blend_to_floats(rows, mean, gain, next_line(w), done);
    write_line(w, done * sizeof(float));
    if ((uintptr_t)w->target % CACHE_LINE == 0 && !w->held) {
        int streamed = WITH_AVX2(stream_floats_avx2(from_column(rows, done), mean, gain, (float *)w->target, image - done));
        w->target += streamed * sizeof(float), done += streamed;
    }
    float *line = next_line(w);
    blend_to_floats(from_column(rows, done), mean, gain, line, image - done);
    for (int x = image; x < padded; x++) line[x - done] = (0 - mean) * gain;
    memset(line + padded - done, 0, (canvas - padded) * sizeof(float));
    write_line(w, (canvas - done) * sizeof(float));
}

static void write_row(const Resampling *job, Scratch *s, int y) {
    int image = y < job->y.image ? job->x.image : 0, padded = y < job->y.padded ? job->x.padded : 0;
    Taps t = taps_at(&job->y, y);
    const int16_t *above = image ? widened_row(job, s, t.first) : s->rows[0];
    const int16_t *below = image ? widened_row(job, s, t.second) : s->rows[0];
    for (int p = 0; p < job->planes; p++) {
        int start = job->channel[p] * image;
        Rows rows = {above + start, below + start, t.first_weight, t.second_weight};
        if (job->as_bytes) {
            uint8_t *line = next_line(s->planes + p);
            blend_to_bytes(rows, line, image);
            memset(line + image, 0, job->x.canvas - image);
            write_line(s->planes + p, job->x.canvas);
        } else {
            write_floats(s->planes + p, rows, job->mean[p], job->gain[p], image, padded, job->x.canvas);
        }
    }
}

static int resample(const Resampling *job) {
    size_t n = job->x.image, line = job->x.canvas * (job->as_bytes ? 1 : sizeof(float));
    size_t buffer = line + CACHE_LINE;
    char *buffers = malloc(3 * buffer);
    Scratch s = {malloc(4 * n), malloc(4 * n), calloc((size_t)job->x.source + 6, 3),
                 {malloc(6 * n), malloc(6 * n)}, {-1, -1}, 1};
    int status = buffers && s.offsets && s.weights && s.source && s.rows[0] && s.rows[1] ? DONE : NO_MEMORY;
    if (status == DONE) {
        for (int x = 0; x < job->x.image; x++) {
            Taps t = taps_at(&job->x, x);
            int right = t.first < t.second ? t.second_weight : t.first > t.second ? t.first_weight : 0;
            s.offsets[x] = 3 * LESSER(t.first, t.second);
            s.weights[2 * x] = t.first_weight + t.second_weight - right;
            s.weights[2 * x + 1] = right;
            s.close &= x < 3 || abs(s.offsets[x] - s.offsets[x - 3]) <= 10;
        }
        for (int p = 0; p < job->planes; p++)
            s.planes[p] = (Writer){(char *)job->out + p * line * job->y.canvas, buffers + p * buffer, 0};
        for (int y = 0; y < job->y.canvas; y++) write_row(job, &s, y);
        for (int p = 0; p < job->planes; p++) finish_lines(s.planes + p);
    }
    free(buffers), free(s.offsets), free(s.weights), free(s.source), free(s.rows[0]), free(s.rows[1]);
    return status;
}
