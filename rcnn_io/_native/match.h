/* Label rules 1 and 2 of docs/tensors.md, without the anchors x boxes matrix.
 *
 * Anchors of one shape on one level form a grid. Their intersection with a box is a width that
 * depends on the column times a height that depends on the row, and both peak where the centres
 * meet. So a box's best IoU on a grid has a closed form, and the cells that reach a threshold lie
 * in one rectangle around that peak. */
#pragma once
#include <math.h>
#include "store.h"

/* One direction of a grid: the anchor of cell i covers [low, high] + i * stride. */
typedef struct {
    double low, high, stride;
    int cells, from, to; /* cells [from, to) take part */
} Line;

typedef struct {
    Line x, y;
    double area;
    size_t start; /* of its cells among all anchors */
} Grid;

/* What matching found out about an anchor. Zero is an anchor that takes part and met nothing. */
enum { OUTSIDE = 1, OVERLAPS = 2, MATCHED = 4, CROWDED = 8 };

static Line line_of(double low, double high, int stride, int cells, double size, double border) {
    Line line = {low, high, stride, cells, 0, cells};
    while (line.from < line.to && low + line.from * line.stride < -border) line.from++;
    while (line.from < line.to && high + (line.to - 1) * line.stride >= size + border) line.to--;
    return line;
}

static Grid grid_of(const double *anchor, int stride, int rows, int columns, double height,
                    double width, double border, size_t start) {
    return (Grid){line_of(anchor[0], anchor[2], stride, columns, width, border),
                  line_of(anchor[1], anchor[3], stride, rows, height, border),
                  (anchor[2] - anchor[0] + 1) * (anchor[3] - anchor[1] + 1), start};
}

static inline double area_of(const double *box) { return (box[2] - box[0] + 1) * (box[3] - box[1] + 1); }

/* How much of cell `i` lies in the box's [edges[0], edges[2]]. */
static inline double shared(const Line *line, int i, const double *edges) {
    double shift = i * line->stride;
    double length = LESSER(line->high + shift, edges[2]) - GREATER(line->low + shift, edges[0]) + 1;
    return GREATER(length, 0);
}

static inline double iou(double intersection, double areas) { return intersection / (areas - intersection); }

static int peak_cell(const Line *line, const double *edges) {
    double centred = (edges[0] + edges[2] - line->low - line->high) / 2 / line->stride;
    int i = (int)CLAMP(centred, line->from, line->to - 1), next = LESSER(i + 1, line->to - 1);
    return shared(line, next, edges) > shared(line, i, edges) ? next : i;
}

typedef struct {
    int x, y;
    double width, height;
} Peak;

static Peak peak_of(const Grid *grid, const double *box) {
    if (grid->x.from == grid->x.to || grid->y.from == grid->y.to) return (Peak){0, 0, 0, 0};
    int x = peak_cell(&grid->x, box), y = peak_cell(&grid->y, box + 1);
    return (Peak){x, y, shared(&grid->x, x, box), shared(&grid->y, y, box + 1)};
}

static double best_iou(const Grid *grid, const double *box) {
    Peak peak = peak_of(grid, box);
    return iou(peak.width * peak.height, grid->area + area_of(box));
}

/* Walks from the peak by `step` to the last cell whose intersection can be `least`. */
static int last_cell(const Line *line, int i, int step, const double *edges, double across, double least) {
    while (i + step >= line->from && i + step < line->to && shared(line, i + step, edges) * across >= least)
        i += step;
    return i;
}

typedef struct {
    int left, top, right, bottom;
} Cells;

/* A rectangle that holds every cell whose intersection with the box is at least `least` > 0. */
static Cells cells_reaching(const Grid *grid, const double *box, double least) {
    Peak p = peak_of(grid, box);
    least *= 1 - 1e-9; /* rounding must not hide a tie */
    if (!(p.width * p.height >= least && p.width * p.height > 0)) return (Cells){0, 0, -1, -1};
    return (Cells){last_cell(&grid->x, p.x, -1, box, p.height, least),
                   last_cell(&grid->y, p.y, -1, box + 1, p.width, least),
                   last_cell(&grid->x, p.x, 1, box, p.height, least),
                   last_cell(&grid->y, p.y, 1, box + 1, p.width, least)};
}

static void mark_outside(const Grid *grid, uint8_t *marks) {
    memset(marks + grid->start, OUTSIDE, (size_t)grid->y.cells * grid->x.cells);
    for (size_t y = grid->y.from; y < (size_t)grid->y.to; y++)
        memset(marks + grid->start + y * grid->x.cells + grid->x.from, 0, grid->x.to - grid->x.from);
}

/* `best` is the box's best IoU over all grids, or infinite if that forces no anchor. */
static void mark_box(const Grid *grid, const double *box, double best, double negative,
                     double positive, uint8_t *marks) {
    double areas = grid->area + area_of(box), least = LESSER(negative, best);
    Cells c = cells_reaching(grid, box, areas * least / (1 + least));
    for (int y = c.top; y <= c.bottom; y++) {
        uint8_t *row = marks + grid->start + (size_t)y * grid->x.cells;
        double height = shared(&grid->y, y, box + 1);
        for (int x = c.left; x <= c.right; x++) {
            double overlap = iou(shared(&grid->x, x, box) * height, areas);
            if (overlap >= negative) row[x] |= OVERLAPS;
            if (overlap >= positive || overlap == best) row[x] |= MATCHED;
        }
    }
}

static void mark_crowd(const Grid *grid, const double *box, double share, uint8_t *marks) {
    Cells c = cells_reaching(grid, box, share * grid->area);
    for (int y = c.top; y <= c.bottom; y++)
        for (int x = c.left; x <= c.right; x++)
            if (shared(&grid->x, x, box) * shared(&grid->y, y, box + 1) / grid->area >= share)
                marks[grid->start + (size_t)y * grid->x.cells + x] |= CROWDED;
}
