#include "base/measure.h"

#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "base/parallel.h"
#include "base/random.h"
#include "base/size.h"
#include "base/system.h"

enum { MEMORY_BYTES = 512 << 20, LINE_BYTES = 64, STREAMS = 4, PASSES = 2, ROUNDS = 3 };

typedef struct Sweep {
    volatile uint8_t *bytes;
    size_t stream_bytes;
    bool writing; /* untouched pages would all be the kernel's one page of zeros */
} Sweep;

/* One stream leaves a core with too few misses in flight, and one byte brings its whole line in. */
static bool sweep_share(void *context, size_t index, uint32_t worker, Error *error) {
    (void)worker, (void)error;
    const Sweep *sweep = context;
    size_t length = sweep->stream_bytes;
    volatile uint8_t *share = sweep->bytes + index * STREAMS * length;
    for (size_t at = 0; sweep->writing && at < STREAMS * length; at += DIRECT_ALIGNMENT) share[at] = 1;
    for (int pass = 0; !sweep->writing && pass < PASSES; pass++)
        for (size_t at = 0; at < length; at += LINE_BYTES)
            for (size_t stream = 0; stream < STREAMS; stream++) (void)share[stream * length + at];
    return true;
}

double measure_memory_speed(uint32_t threads) {
    size_t length = MIN(MEMORY_BYTES, system_free_memory() / 4) / threads / STREAMS / LINE_BYTES * LINE_BYTES;
    size_t bytes = length * STREAMS * threads;
    void *region = mem_map(bytes, true);
    Sweep sweep = {region, length, true};
    double best = 0;
    for (int round = 0; region && round <= ROUNDS; round++, sweep.writing = false) {
        Error never;
        double start = system_seconds();
        parallel_for(threads, threads, sweep_share, &sweep, &never);
        double speed = (double)bytes * PASSES / (system_seconds() - start);
        if (!sweep.writing) best = MAX(best, speed);
    }
    mem_unmap(region, bytes);
    return best;
}

enum { READ_BYTES = 1 << 20, READ_ROOM = READ_BYTES + DIRECT_ALIGNMENT, READERS = 4, MOST_PASSES = 2 };

/* Rented disks allow a burst before they are held to their rate, so the start does not count. */
static const double BURST_SECONDS = 1.5, DISK_SECONDS = 3;

typedef struct Sampling {
    const File *file;
    uint8_t *buffers;
    uint64_t seed;
    double start;
    atomic_uint reads, late_reads;
} Sampling;

static bool sample_disk(void *context, size_t index, uint32_t worker, Error *error) {
    Sampling *s = context;
    Random random = {s->seed + index};
    uint64_t places = s->file->size / READ_BYTES;
    for (double seconds = 0; seconds < DISK_SECONDS && s->reads < MOST_PASSES * places; s->reads++) {
        uint64_t offset = random_bits(&random) % places * READ_BYTES;
        if (!file_read_direct(s->file, offset, READ_BYTES, s->buffers + (size_t)worker * READ_ROOM, error))
            return false;
        seconds = system_seconds() - s->start;
        s->late_reads += seconds > BURST_SECONDS;
    }
    return true;
}

double measure_disk_speed(const File *file) {
    if (!file_allows_direct(file) || file->size < (uint64_t)READERS * READ_BYTES) return 0;
    size_t bytes = (size_t)READERS * READ_ROOM;
    Sampling s = {file, mem_map(bytes, true), system_entropy(), system_seconds()};
    Error ignored;
    bool ok = s.buffers && parallel_for(READERS, READERS, sample_disk, &s, &ignored);
    double seconds = system_seconds() - s.start;
    mem_unmap(s.buffers, bytes);
    if (!ok) return 0;
    return READ_BYTES *
           (seconds < DISK_SECONDS ? s.reads / seconds : s.late_reads / (seconds - BURST_SECONDS));
}

static bool write_noise(int descriptor, uint64_t bytes) {
    uint64_t *words = mem_alloc(READ_BYTES, 1); /* zeros might be compressed away */
    Random random = {0};
    bool ok = words;
    for (uint64_t done = 0; ok && done < bytes; done += READ_BYTES) {
        for (size_t i = 0; i < READ_BYTES / sizeof *words; i++) words[i] = random_bits(&random);
        ok = write(descriptor, words, READ_BYTES) == READ_BYTES;
    }
    mem_free(words);
    return ok && fsync(descriptor) == 0;
}

double measure_folder_speed(const char *folder, uint64_t bytes) {
    char path[PATH_MAX];
    if (!path_nearest(folder, path, sizeof path) || path_free_space(path) / 4 < bytes) return 0;
    int descriptor = open(path, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0600);
    if (descriptor < 0) return 0;
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    Error ignored;
    File *file = write_noise(descriptor, bytes) ? file_open(path, &ignored) : NULL;
    double speed = file ? measure_disk_speed(file) : 0;
    file_close(file);
    close(descriptor);
    return speed;
}
