#include "tier/readers.h"

#include <pthread.h>

#include "base/size.h"
#include "base/system.h"
#include "tier/trial.h"

enum { PIECE_BYTES = 1 << 20, TRIAL_BYTES = 96 << 20 };

typedef struct Reader {
    Readers *readers;
    uint32_t number;
    pthread_t thread;
} Reader;

struct Readers {
    Packer packer;
    IoMode mode;
    uint64_t untimed_bytes;
    uint8_t *buffers;
    uint64_t buffer_bytes;
    uint32_t threads, started;

    pthread_mutex_t lock; /* for all below, and for every started load */
    pthread_cond_t work, progress;
    Load *queue; /* those with pieces left to begin */
    bool closing;
    uint32_t reading;
    double timed_until;
    ReadCounts counts;
    Trial direct;
    Reader list[];
};

static uint32_t piece_rows(const Matrix *matrix) {
    uint64_t pieces = ceil_div(matrix_bytes(matrix), PIECE_BYTES);
    return (uint32_t)round_up(ceil_div(matrix->outputs, pieces), PACK_ROWS);
}

uint64_t readers_buffer_bytes(const Matrix *matrix) {
    return round_up(piece_rows(matrix) * matrix_row_bytes(matrix), DIRECT_ALIGNMENT) + DIRECT_ALIGNMENT;
}

static void dequeue(Readers *r, Load *load) {
    Load **link = &r->queue;
    while (*link && *link != load) link = &(*link)->next;
    if (*link) *link = load->next;
    load->matrix = load->count;
}

static Load *most_pressing(const Readers *r) {
    for (Load *load = r->queue; load; load = load->next)
        if (load->urgent) return load;
    return r->queue;
}

static PackJob take_piece(Readers *r, Load *load) {
    const Matrix *matrix = load->matrices[load->matrix];
    PackJob job = {matrix, load->row, MIN(piece_rows(matrix), matrix->outputs - load->row),
                   .offset = load->matrix_offset};
    load->reading++;
    load->row += job.rows;
    if (load->row < matrix->outputs) return job;
    load->row = 0;
    load->matrix_offset += r->packer.packed_bytes(matrix);
    if (++load->matrix == load->count) dequeue(r, load);
    return job;
}

/* Rows that are not back to back in the file take a read each, which only the page cache makes cheap. */
static bool read_piece(PackJob *job, uint8_t *buffer, bool direct, Error *error) {
    const Matrix *m = job->matrix;
    uint64_t row_bytes = matrix_row_bytes(m);
    job->bytes = buffer;
    if (!direct || m->run != m->stride) return matrix_read(m, job->first_row, job->rows, buffer, error);
    job->bytes = file_read_direct(m->file, m->offset + job->first_row * row_bytes, job->rows * row_bytes,
                                  buffer, error);
    return job->bytes;
}

/* Call it before `reading` changes. */
static void count_reading(Readers *r, uint64_t bytes) {
    double now = system_seconds(), seconds = r->reading ? now - r->timed_until : 0;
    r->timed_until = now;
    r->counts.bytes += bytes;
    r->counts.seconds += seconds;
    if (r->mode == IO_MEASURED && r->counts.bytes > r->untimed_bytes)
        trial_record(&r->direct, (double)bytes, seconds);
}

/* Called with the lock, which it lets go of meanwhile. */
static void load_piece(Readers *r, Load *load, uint32_t reader) {
    PackJob job = take_piece(r, load);
    job.thread = reader;
    bool direct = r->mode == IO_DIRECT || r->direct.on;
    Error error;
    count_reading(r, 0);
    r->reading++;
    pthread_mutex_unlock(&r->lock);
    bool ok = read_piece(&job, r->buffers + reader * r->buffer_bytes, direct, &error);
    pthread_mutex_lock(&r->lock);
    count_reading(r, ok ? job.rows * matrix_row_bytes(job.matrix) : 0);
    r->reading--;
    pthread_mutex_unlock(&r->lock);
    ok = ok && r->packer.pack(r->packer.context, &job, &error);
    pthread_mutex_lock(&r->lock);
    if (!ok && !load->failed) {
        load->failed = true;
        load->error = error;
        dequeue(r, load);
    }
    if (--load->reading == 0 && load->matrix == load->count) pthread_cond_signal(&r->progress);
}

static void *work(void *argument) {
    const Reader *reader = argument;
    Readers *r = reader->readers;
    pthread_mutex_lock(&r->lock);
    while (!r->closing) {
        if (r->queue)
            load_piece(r, most_pressing(r), reader->number);
        else
            pthread_cond_wait(&r->work, &r->lock);
    }
    pthread_mutex_unlock(&r->lock);
    return NULL;
}

static bool start_threads(Readers *r, Error *error) {
    if (!(r->buffers = mem_map(r->threads * r->buffer_bytes, true))) return fail_memory(error);
    for (; FILES_CROSS_THREADS && r->started < r->threads; r->started++) {
        Reader *reader = &r->list[r->started];
        *reader = (Reader){r, r->started};
        int failure = pthread_create(&reader->thread, NULL, work, reader);
        if (failure) return fail_errno(error, failure, "cannot start a thread to read weights");
    }
    return true;
}

Readers *readers_open(Packer packer, uint32_t threads, uint64_t buffer_bytes, IoMode mode, Error *error) {
    Readers *r = mem_alloc(1, sizeof *r + threads * sizeof(Reader));
    if (!r) return (void)fail_memory(error), NULL;
    *r = (Readers){packer, mode, .buffer_bytes = buffer_bytes, .threads = threads, .direct = {TRIAL_BYTES}};
    pthread_mutex_init(&r->lock, NULL);
    pthread_cond_init(&r->work, NULL);
    pthread_cond_init(&r->progress, NULL);
    if (start_threads(r, error)) return r;
    readers_close(r);
    return NULL;
}

void readers_warm_cache(Readers *r, uint64_t bytes) {
    pthread_mutex_lock(&r->lock);
    r->untimed_bytes = bytes;
    pthread_mutex_unlock(&r->lock);
}

void readers_close(Readers *r) {
    if (!r) return;
    pthread_mutex_lock(&r->lock);
    r->closing = true;
    pthread_cond_broadcast(&r->work);
    pthread_mutex_unlock(&r->lock);
    for (uint32_t i = 0; i < r->started; i++) pthread_join(r->list[i].thread, NULL);
    pthread_cond_destroy(&r->work);
    pthread_cond_destroy(&r->progress);
    pthread_mutex_destroy(&r->lock);
    mem_unmap(r->buffers, r->threads * r->buffer_bytes);
    mem_free(r);
}

void readers_start(Readers *r, Load *load, bool urgent) {
    *load = (Load){load->matrices, load->count, load->offset, urgent, .matrix_offset = load->offset};
    if (load->count == 0) return;
    pthread_mutex_lock(&r->lock);
    Load **link = &r->queue;
    while (*link) link = &(*link)->next;
    *link = load;
    pthread_mutex_unlock(&r->lock);
    pthread_cond_broadcast(&r->work);
}

void readers_hurry(Readers *r, Load *load) {
    pthread_mutex_lock(&r->lock);
    load->urgent = true;
    pthread_mutex_unlock(&r->lock);
}

void readers_drop(Readers *r, Load *load) {
    pthread_mutex_lock(&r->lock);
    load->dropped |= load->matrix < load->count;
    dequeue(r, load);
    pthread_mutex_unlock(&r->lock);
}

static size_t first_over(Load *const *loads, size_t count) {
    size_t i = 0;
    while (i < count && (loads[i]->reading || loads[i]->matrix < loads[i]->count)) i++;
    return i;
}

size_t readers_find_over(Readers *r, Load *const *loads, size_t count, bool wait) {
    pthread_mutex_lock(&r->lock);
    while (wait && count && first_over(loads, count) == count) {
        if (r->started)
            pthread_cond_wait(&r->progress, &r->lock);
        else
            load_piece(r, most_pressing(r), 0);
    }
    size_t over = first_over(loads, count);
    pthread_mutex_unlock(&r->lock);
    return over;
}

ReadCounts readers_counts(Readers *r) {
    pthread_mutex_lock(&r->lock);
    ReadCounts counts = r->counts;
    counts.direct = r->mode == IO_DIRECT || trial_verdict(&r->direct);
    pthread_mutex_unlock(&r->lock);
    return counts;
}
