def move_boxes(
    const double[:, ::1] boxes not None, matrix, shown, canvas, double least,
    double[:, ::1] moved not None, uint8_t[::1] stays not None,
):
    cdef double m[6]
    cdef double before[4]
    cdef double after[4]
    cdef double low[2]
    cdef double high[2]
    cdef double whole[2]
    cdef double centre, half, start, end
    cdef Py_ssize_t i, k
    m[0], m[1], m[2], m[3], m[4], m[5] = matrix
    before[0], before[1], before[2], before[3] = shown
    after[0], after[1], after[2], after[3] = canvas
    require(boxes.shape[1] == moved.shape[1] == 4, "boxes have four columns")
    require(boxes.shape[0] == moved.shape[0] == stays.shape[0], "the counts differ")
    for i in range(boxes.shape[0]):
        for k in range(2):
            whole[k] = boxes[i, k + 2] + 1 - boxes[i, k]
            low[k] = max(boxes[i, k], before[k])
            high[k] = min(boxes[i, k + 2] + 1, before[k + 2])
        stays[i] = low[0] < high[0] and low[1] < high[1]
        for k in range(2):
            centre = (low[0] + high[0]) / 2 * m[3 * k] + (low[1] + high[1]) / 2 * m[3 * k + 1] + m[3 * k + 2]
            half = ((high[0] - low[0]) * fabs(m[3 * k]) + (high[1] - low[1]) * fabs(m[3 * k + 1])) / 2
            start = max(centre - half, after[k])
            end = min(centre + half, after[k + 2])
            if end - start < min(whole[0] * fabs(m[3 * k]) + whole[1] * fabs(m[3 * k + 1]), least) - 1e-6:
                stays[i] = False
            moved[i, k] = start
            moved[i, k + 2] = max(end - 1, start)
