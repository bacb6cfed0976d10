#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/size.h"
#include "base/system.h"

typedef struct DiskFile {
    File file;
    int descriptor;
    int direct; /* the same file with O_DIRECT, or -1 */
    char path[];
} DiskFile;

/* Asks for whole multiples of `unit`, and may get less at the file's end. */
static bool read_units(const File *file, int descriptor, size_t unit, uint64_t offset, void *out, size_t size,
                       Error *error) {
    for (size_t done = 0; done < size;) {
        ssize_t got =
            pread(descriptor, (char *)out + done, round_up(size - done, unit), (off_t)(offset + done));
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) return fail_errno(error, errno, "cannot read %s", file->name);
        done += (size_t)got;
        if (done < size && (got == 0 || done % unit))
            return fail(error, ERROR_IO, "%s has shrunk since it was opened", file->name);
    }
    return true;
}

static bool disk_read(const File *file, uint64_t offset, void *out, size_t size, Error *error) {
    return read_units(file, ((const DiskFile *)file)->descriptor, 1, offset, out, size, error);
}

static void disk_expect(const File *file, uint64_t offset, size_t size) {
    posix_fadvise(((const DiskFile *)file)->descriptor, (off_t)offset, (off_t)size, POSIX_FADV_WILLNEED);
}

static void disk_close(File *file) {
    DiskFile *disk = (DiskFile *)file;
    close(disk->descriptor);
    if (disk->direct >= 0) close(disk->direct);
    mem_free(disk);
}

/* Some file systems accept the flag and then refuse the reads, and the path may lead elsewhere by now. */
static int open_direct(const char *path, const struct stat *same) {
    _Alignas(DIRECT_ALIGNMENT) char block[DIRECT_ALIGNMENT];
    struct stat status;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_DIRECT);
    if (descriptor < 0) return -1;
    if (fstat(descriptor, &status) == 0 && status.st_dev == same->st_dev && status.st_ino == same->st_ino &&
        pread(descriptor, block, sizeof block, 0) >= 0)
        return descriptor;
    close(descriptor);
    return -1;
}

File *file_open(const char *path, Error *error) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not hang the open */
    struct stat status;
    DiskFile *disk = NULL;
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        error_set_errno(error, errno, "cannot open %s", path);
    else if (!S_ISREG(status.st_mode))
        error_set(error, ERROR_IO, "%s is not a regular file", path);
    else if (!(disk = mem_alloc(1, sizeof *disk + strlen(path) + 1)))
        (void)fail_memory(error);
    if (!disk) {
        if (descriptor >= 0) close(descriptor);
        return NULL;
    }
    memcpy(disk->path, path, strlen(path) + 1);
    disk->descriptor = descriptor;
    disk->direct = open_direct(path, &status);
    disk->file = (File){disk->path, (uint64_t)status.st_size, disk_read, disk_close, disk_expect};
    return &disk->file;
}

bool file_allows_direct(const File *file) {
    return file->read == disk_read && ((const DiskFile *)file)->direct >= 0;
}

void *file_read_direct(const File *file, uint64_t offset, size_t size, void *buffer, Error *error) {
    if (!file_allows_direct(file)) return file_read(file, offset, buffer, size, error) ? buffer : NULL;
    size_t lead = offset % DIRECT_ALIGNMENT;
    int descriptor = ((const DiskFile *)file)->direct;
    if (!read_units(file, descriptor, DIRECT_ALIGNMENT, offset - lead, buffer, lead + size, error))
        return NULL;
    char *bytes = (char *)buffer + lead;
    return lead % 4 ? memmove(buffer, bytes, size) : bytes;
}

void file_expect(const File *file, uint64_t offset, size_t size) {
    if (file->expect) file->expect(file, offset, size);
}

void file_expect_scattered_reads(const File *file) {
    if (file->read == disk_read) posix_fadvise(((const DiskFile *)file)->descriptor, 0, 0, POSIX_FADV_RANDOM);
}

double file_cached_share(const File *file) {
#ifdef __linux__
    enum { SAMPLES = 256 };
    char byte;
    int cached = 0;
    uint64_t gap = file->size / SAMPLES;
    if (file->read != disk_read || gap == 0) return 1;
    file_expect_scattered_reads(file);
    for (uint64_t i = 0, start = system_entropy() % gap; i < SAMPLES; i++)
        cached += preadv2(((const DiskFile *)file)->descriptor, &(struct iovec){&byte, 1}, 1,
                          (off_t)(start + i * gap), RWF_NOWAIT) == 1;
    return (double)cached / SAMPLES;
#else
    return file->read != disk_read;
#endif
}

typedef struct MemoryFile {
    File file;
    const char *bytes;
} MemoryFile;

static bool memory_read(const File *file, uint64_t offset, void *out, size_t size, Error *error) {
    (void)error;
    if (size) memcpy(out, ((const MemoryFile *)file)->bytes + offset, size);
    return true;
}

static void memory_close(File *file) {
    mem_free(file);
}

File *file_from_memory(const char *name, const void *bytes, size_t size, Error *error) {
    MemoryFile *memory = mem_alloc(1, sizeof *memory);
    if (!memory) {
        (void)fail_memory(error);
        return NULL;
    }
    *memory = (MemoryFile){{name, size, memory_read, memory_close}, bytes};
    return &memory->file;
}

void file_close(File *file) {
    if (file) file->close(file);
}

bool file_read(const File *file, uint64_t offset, void *out, size_t size, Error *error) {
    if (offset > file->size || size > file->size - offset)
        return fail(error, ERROR_IO, "%s ends at byte %" PRIu64 ", before the end of a read", file->name,
                    file->size);
    return file->read(file, offset, out, size, error);
}

bool file_read_stream(int descriptor, const char *path, uint64_t limit, Buffer *out, Error *error) {
    char chunk[1 << 15];
    for (uint64_t total = 0;;) {
        ssize_t got = read(descriptor, chunk, sizeof chunk);
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) return fail_errno(error, errno, "cannot read %s", path);
        total += (uint64_t)got;
        if (total > limit)
            return fail(error, ERROR_INVALID_ARGUMENT, "%s is over %" PRIu64 " bytes long", path, limit);
        buffer_append(out, chunk, (size_t)got);
        if (out->failed) return fail_memory(error);
        if (got == 0) return true;
    }
}

bool file_read_all(const char *path, uint64_t limit, Buffer *out, Error *error) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return fail_errno(error, errno, "cannot open %s", path);
    bool ok = file_read_stream(descriptor, path, limit, out, error);
    close(descriptor);
    return ok;
}

PathKind path_kind(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0) return PATH_MISSING;
    return S_ISDIR(status.st_mode) ? PATH_FOLDER : PATH_FILE;
}

bool path_same_file(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bool path_nearest(const char *path, char *nearest, size_t capacity) {
    if ((size_t)snprintf(nearest, capacity, "%s%s", path[0] == '/' ? "" : "./", path) >= capacity)
        return false;
    while (path_kind(nearest) == PATH_MISSING) {
        char *slash = strrchr(nearest, '/');
        if (!slash || !nearest[1]) return false;
        slash[slash == nearest] = '\0';
    }
    return true;
}

uint64_t path_free_space(const char *path) {
    char nearest[PATH_MAX];
    struct statvfs disk;
    if (!path_nearest(path, nearest, sizeof nearest) || statvfs(nearest, &disk) != 0) return UINT64_MAX;
    /* Some network file systems report no size at all. */
    return disk.f_blocks ? (uint64_t)disk.f_bavail * disk.f_frsize : UINT64_MAX;
}

struct FileWriter {
    int descriptor;
    Buffer path;
    Buffer draft; /* empty when the target is a device or a pipe, which is written directly */
};

static void writer_free(FileWriter *writer) {
    buffer_free(&writer->path);
    buffer_free(&writer->draft);
    mem_free(writer);
}

FileWriter *file_writer_open(const char *path, Error *error) {
    FileWriter *writer = mem_alloc(1, sizeof *writer);
    if (!writer) {
        (void)fail_memory(error);
        return NULL;
    }
    struct stat status;
    bool direct = stat(path, &status) == 0 && !S_ISREG(status.st_mode);
    /* Renaming over a link would replace the link, so write where it leads. */
    char *resolved = direct ? NULL : realpath(path, NULL);
    buffer_add(&writer->path, str_from(resolved ? resolved : path));
    free(resolved);
    if (!direct && !writer->path.failed)
        buffer_printf(&writer->draft, "%s.%08x.part", writer->path.data, (unsigned)system_entropy());
    if (writer->path.failed || writer->draft.failed) {
        (void)fail_memory(error);
    } else {
        writer->descriptor = direct ? open(path, O_WRONLY | O_CLOEXEC)
                                    : open(writer->draft.data, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (writer->descriptor >= 0) return writer;
        error_set_errno(error, errno, "cannot write %s", path);
    }
    writer_free(writer);
    return NULL;
}

bool file_writer_write(FileWriter *writer, const void *bytes, size_t size, Error *error) {
    for (size_t done = 0; done < size;) {
        ssize_t put = write(writer->descriptor, (const char *)bytes + done, size - done);
        if (put < 0 && errno == EINTR) continue;
        if (put < 0) return fail_errno(error, errno, "cannot write %s", writer->path.data);
        done += (size_t)put;
    }
    return true;
}

bool file_writer_commit(FileWriter *writer, Error *error) {
    if (writer->draft.size &&
        (fsync(writer->descriptor) != 0 || rename(writer->draft.data, writer->path.data) != 0)) {
        error_set_errno(error, errno, "cannot write %s", writer->path.data);
        file_writer_abandon(writer);
        return false;
    }
    close(writer->descriptor);
    writer_free(writer);
    return true;
}

void file_writer_abandon(FileWriter *writer) {
    if (!writer) return;
    close(writer->descriptor);
    if (writer->draft.size) unlink(writer->draft.data);
    writer_free(writer);
}
