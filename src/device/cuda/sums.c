#include "device/cuda/sums.h"

#include <dlfcn.h>
#include <pthread.h>

#include "device/cuda/status.h"

enum { NCCL_FLOAT = 7, NCCL_SUM = 0 };

/* NCCL is looked for when it is first wanted, so neither building nor running needs it. A Ticket is its
 * ncclUniqueId. */
static struct {
    int (*get_unique_id)(Ticket *);
    int (*init_rank)(void **communicator, int count, Ticket, int rank);
    int (*all_reduce)(const void *, void *, size_t count, int type, int op, void *communicator, cudaStream_t);
    int (*destroy)(void *communicator);
    const char *(*error_string)(int);
    bool found;
} nccl;

static bool find_call(void *library, const char *name, void *pointer_address) {
    void *symbol = dlsym(library, name);
    memcpy(pointer_address, (void *)&symbol, sizeof symbol);
    return symbol;
}

static void find_nccl(void) {
    void *library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    nccl.found = library && find_call(library, "ncclGetUniqueId", (void *)&nccl.get_unique_id) &&
                 find_call(library, "ncclCommInitRank", (void *)&nccl.init_rank) &&
                 find_call(library, "ncclAllReduce", (void *)&nccl.all_reduce) &&
                 find_call(library, "ncclCommDestroy", (void *)&nccl.destroy) &&
                 find_call(library, "ncclGetErrorString", (void *)&nccl.error_string);
}

static bool nccl_ok(int status, Error *error) {
    return !status || fail(error, ERROR_DEVICE, "NCCL failed: %s", nccl.error_string(status));
}

bool sums_invite(Ticket *ticket, Error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_nccl);
    if (!nccl.found) return fail(error, ERROR_UNSUPPORTED, "libnccl.so.2 is not installed");
    return !ticket || nccl_ok(nccl.get_unique_id(ticket), error);
}

bool sums_join(Sums *sums, const Ticket *ticket, uint32_t rank, uint32_t count, Error *error) {
    void *communicator;
    if (!nccl_ok(nccl.init_rank(&communicator, (int)count, *ticket, (int)rank), error)) return false;
    sums->communicator = communicator;
    return true;
}

void sums_leave(Sums *sums) {
    if (sums->communicator) nccl.destroy(sums->communicator);
    sums->communicator = NULL;
}

void sums_launch(const Sums *sums, const Sum *sum, uint32_t rows, Gpu *gpu) {
    size_t count = (size_t)rows * sum->width, bytes = count * sizeof(float);
    gpu->held_bytes = 0;
    if (sums->communicator) {
        if (nccl.all_reduce(sum->x, sum->out, count, NCCL_FLOAT, NCCL_SUM, sums->communicator, gpu->stream))
            gpu_note(gpu, cudaErrorLaunchFailure);
        return;
    }
    gpu_note(gpu, cudaMemcpyAsync(sum->staged, sum->x, bytes, cudaMemcpyDeviceToHost, gpu->stream));
    gpu_note(gpu, cudaStreamSynchronize(gpu->stream));
    sum->op.add_up(sum->op.user, sum->staged, count);
    gpu_note(gpu, cudaMemcpyAsync(sum->out, sum->staged, bytes, cudaMemcpyHostToDevice, gpu->stream));
}
