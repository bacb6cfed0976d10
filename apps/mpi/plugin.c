#include "mpi/plugin.h"

#include <mpi.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { TAG_DATA, TAG_BEAT };
enum { MOST_AT_ONCE = 1 << 30 /* MPI counts in ints */, BEATS_A_SECOND = 10 };

static weir_ranks ranks;
static uint32_t timeout;
static pthread_t watchdog;
static atomic_bool leaving;

static void nap(long microseconds) {
    nanosleep(&(struct timespec){.tv_nsec = microseconds * 1000}, NULL);
}

static bool has_arrived(int from, int tag) {
    int arrived;
    MPI_Iprobe(from, tag, MPI_COMM_WORLD, &arrived, MPI_STATUS_IGNORE);
    return arrived;
}

static int at_once(size_t left) {
    return left < MOST_AT_ONCE ? (int)left : MOST_AT_ONCE;
}

static void send_bytes(void *user, uint32_t to, const void *bytes, size_t size) {
    (void)user;
    for (size_t at = 0; at < size; at += MOST_AT_ONCE)
        MPI_Send((const char *)bytes + at, at_once(size - at), MPI_BYTE, (int)to, TAG_DATA, MPI_COMM_WORLD);
}

/* MPI's own wait spins, which would take a core from an idle server, or from the rank whose turn it is. */
static void receive_bytes(void *user, uint32_t from, void *bytes, size_t size) {
    (void)user;
    for (double start = MPI_Wtime(); size && !has_arrived((int)from, TAG_DATA);) {
        double waited = MPI_Wtime() - start;
        if (waited > 1e-4) nap(waited > 1 ? 2000 : 30);
    }
    for (size_t at = 0; at < size; at += MOST_AT_ONCE)
        MPI_Recv((char *)bytes + at, at_once(size - at), MPI_BYTE, (int)from, TAG_DATA, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
}

static void sum_floats(void *user, float *values, size_t count) {
    (void)user;
    for (size_t at = 0; at < count; at += MOST_AT_ONCE)
        MPI_Allreduce(MPI_IN_PLACE, values + at, at_once(count - at), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

/* The launcher then ends the others. MPI_Abort would try to reach them itself. */
static void abandon(void *user, const char *why) {
    (void)user;
    fprintf(stderr, "weir: error: %s; ending the job\n", why);
    _exit(1);
}

/* The launcher notices a process that dies, but not a host or a link. So each rank listens for the one
 * before. Silence is counted in its own beats, so a job that is suspended as a whole goes on. */
static void *watch(void *unused) {
    int next = (int)((ranks.rank + 1) % ranks.count),
        before = (int)((ranks.rank + ranks.count - 1) % ranks.count);
    MPI_Request beat = MPI_REQUEST_NULL;
    for (uint32_t silence = 0; !leaving; nap(1000000 / BEATS_A_SECOND)) {
        int sent;
        MPI_Test(&beat, &sent, MPI_STATUS_IGNORE);
        if (sent) MPI_Isend(NULL, 0, MPI_BYTE, next, TAG_BEAT, MPI_COMM_WORLD, &beat);
        for (; has_arrived(before, TAG_BEAT); silence = 0)
            MPI_Recv(NULL, 0, MPI_BYTE, before, TAG_BEAT, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (++silence <= timeout * BEATS_A_SECOND) continue;
        char why[80];
        snprintf(why, sizeof why, "rank %d has been silent for %u seconds", before, timeout);
        abandon(NULL, why);
    }
    if (beat != MPI_REQUEST_NULL) MPI_Request_free(&beat);
    return unused;
}

static const weir_ranks *join(uint32_t timeout_seconds) {
    int threads, rank, count, on_this_host;
    MPI_Comm host;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &threads);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &count);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &on_this_host);
    MPI_Comm_free(&host);
    ranks = (weir_ranks){sizeof ranks, rank,          count,      on_this_host, NULL,
                         send_bytes,   receive_bytes, sum_floats, abandon};
    timeout = timeout_seconds;
    return threads == MPI_THREAD_MULTIPLE && !pthread_create(&watchdog, NULL, watch, NULL) ? &ranks : NULL;
}

static void leave(void) {
    leaving = true;
    pthread_join(watchdog, NULL);
    MPI_Finalize();
}

const MpiPlugin weir_mpi_plugin = {join, leave};
