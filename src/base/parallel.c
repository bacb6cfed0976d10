#include "base/parallel.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/size.h"

typedef struct Loop {
    ParallelJob *job;
    void *context;
    size_t count;
    atomic_size_t next;
    atomic_uint workers;
    atomic_bool failed;
    Error *error; /* written by whoever fails first */
} Loop;

static void *work(void *argument) {
    Loop *loop = argument;
    uint32_t worker = atomic_fetch_add(&loop->workers, 1);
    Error error;
    while (!atomic_load(&loop->failed)) {
        size_t index = atomic_fetch_add(&loop->next, 1);
        if (index >= loop->count) break;
        if (!loop->job(loop->context, index, worker, &error) && !atomic_exchange(&loop->failed, true))
            *loop->error = error;
    }
    return NULL;
}

bool parallel_for(uint32_t threads, size_t count, ParallelJob *job, void *context, Error *error) {
    Loop loop = {.job = job, .context = context, .count = count, .error = error};
    size_t wanted = FILES_CROSS_THREADS ? MIN(threads, count) : 1 /* its jobs read files */, started = 0;
    /* The caller works too, so threads that cannot be started only cost time. */
    pthread_t *others = wanted > 1 ? mem_alloc(wanted - 1, sizeof *others) : NULL;
    while (others && started + 1 < wanted && pthread_create(&others[started], NULL, work, &loop) == 0)
        started++;
    work(&loop);
    while (started) pthread_join(others[--started], NULL);
    mem_free(others);
    return !atomic_load(&loop.failed);
}
