from libc.stdlib cimport free, malloc
from posix.fcntl cimport O_CLOEXEC, O_RDONLY, open as open_file
from posix.stat cimport S_ISREG, stat, struct_stat
from posix.unistd cimport close, read


def read_file(bytes path not None, int64_t limit):
    cdef const char *name = path
    cdef struct_stat status
    cdef char *data = NULL
    cdef Py_ssize_t count = -1
    cdef int file
    if b"\0" in path:
        return None
    with nogil:
        if stat(name, &status) == 0 and S_ISREG(status.st_mode) and status.st_size <= limit:
            data = <char *>malloc(status.st_size + 1)
            file = open_file(name, O_RDONLY | O_CLOEXEC)
            if file >= 0:
                count = read(file, data, status.st_size + 1) if data else -1
                close(file)
    try:
        return data[:count] if count >= 0 and count == status.st_size else None
    finally:
        free(data)
