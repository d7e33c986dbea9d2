cdef extern from "resample.h" nogil:
    ctypedef struct Axis:
        int source
        double scale, shift
        int image, padded, canvas
    ctypedef struct Resampling:
        const uint8_t *pixels
        void *out
        Axis x, y
        int planes, as_bytes
        int channel[3]
        float mean[3]
        float gain[3]
    int resample(const Resampling *job)


cdef extern from "masks.h" nogil:
    ctypedef struct Masking:
        const char *codes
        size_t length
        int height, width
        double forward[6]
        double back[6]
        float *out
        int rows, columns, image_rows, image_columns
    int draw_mask(const Masking *job)


cdef Axis checked_axis(
    Py_ssize_t source, double scale, double shift, int image, int padded, Py_ssize_t canvas
) except *:
    require(0 < source <= LONGEST_SIDE, "the source is empty or too long")
    require(0 < image <= padded <= canvas <= LONGEST_SIDE, "the image does not fit its tensor")
    require(1 / FAR < fabs(scale) < FAR and fabs(shift) < FAR, "the warp is not finite")
    return Axis(source, scale, shift, image, padded, canvas)


cdef class Resample(Job):
    cdef Resampling job
    cdef const uint8_t[:, :, ::1] pixels
    cdef uint8_t[:, :, ::1] byte_planes
    cdef float[:, :, ::1] float_planes

    def __cinit__(
        self, const uint8_t[:, :, ::1] pixels not None, out, matrix, size, padded, channels, means, stds
    ):
        require(pixels.shape[2] == 3, "pixels need three channels")
        self.pixels = pixels
        self.job.pixels = &pixels[0, 0, 0]
        self.job.as_bytes = out.itemsize == 1
        cdef Py_ssize_t *shape
        if self.job.as_bytes:
            self.byte_planes = out
            self.job.out, shape = &self.byte_planes[0, 0, 0], self.byte_planes.shape
        else:
            self.float_planes = out
            self.job.out, shape = &self.float_planes[0, 0, 0], self.float_planes.shape
        require(shape[0] == len(channels) <= 3, "each plane needs one channel")
        require(matrix[1] == 0 and matrix[3] == 0, "the warp must not rotate")
        self.job.planes = shape[0]
        self.job.y = checked_axis(pixels.shape[0], matrix[4], matrix[5], size[0], padded[0], shape[1])
        self.job.x = checked_axis(pixels.shape[1], matrix[0], matrix[2], size[1], padded[1], shape[2])
        for plane in range(self.job.planes):
            self.job.channel[plane] = channels[plane]
            require(0 <= self.job.channel[plane] < 3, "no such channel")
            self.job.mean[plane] = means[plane]
            self.job.gain[plane] = 1 / stds[plane]

    cdef int work(self) noexcept nogil:
        return resample(&self.job)


cdef class DrawMask(Job):
    cdef Masking job
    cdef bytes codes
    cdef float[:, ::1] out

    def __cinit__(self, codes, source_size, forward, back, float[:, ::1] out not None, size):
        self.codes, self.out = b" ".join(codes) + b" ", out
        self.job.codes, self.job.length = self.codes, len(self.codes)
        self.job.height, self.job.width = source_size
        self.job.image_rows, self.job.image_columns = size
        require(0 < self.job.height <= LONGEST_SIDE, "the source is empty or too tall")
        require(0 < self.job.width <= LONGEST_SIDE, "the source is empty or too wide")
        require(0 < self.job.image_rows <= out.shape[0] <= LONGEST_SIDE, "the mask is too tall")
        require(0 < self.job.image_columns <= out.shape[1] <= LONGEST_SIDE, "the mask is too wide")
        self.job.out, self.job.rows, self.job.columns = &out[0, 0], out.shape[0], out.shape[1]
        for i in range(6):
            self.job.forward[i], self.job.back[i] = forward[i], back[i]
            require(fabs(self.job.forward[i]) + fabs(self.job.back[i]) < FAR, "the warp is not finite")

    cdef int work(self) noexcept nogil:
        return draw_mask(&self.job)
