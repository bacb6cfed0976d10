/* The shim in a browser. browser/webgpu.js gives the module its own forms of the two imports below, of which
 * the second suspends the call until its promise is kept. Without them there is no GPU. */
#include <emscripten.h>

#include "device/webgpu/shim.h"

/* `words` are the arguments. Things are numbers, and 0 is none. */
EM_JS(uintptr_t, page_gpu, (const char *call, const uintptr_t *words), { return 0; })
EM_JS(uintptr_t, page_gpu_await, (const char *call, const uintptr_t *words), { return 0; })

#define WORD(x) ((uintptr_t)(x))

/* Of a call that waits. One that fails writes why where its first two arguments say. */
enum { OUTCOME_ABSENT, OUTCOME_DONE, OUTCOME_NO_MEMORY, OUTCOME_FAULT };

static bool await_call(const char *call, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, Error *error) {
    char why[256] = "this browser has no WebGPU, or cannot suspend WebAssembly";
    uintptr_t outcome = page_gpu_await(call, (uintptr_t[]){WORD(why), sizeof why, a, b, c, d});
    if (outcome == OUTCOME_DONE) return true;
    error_set(error,
              outcome == OUTCOME_NO_MEMORY ? ERROR_OUT_OF_MEMORY
              : outcome                    ? ERROR_DEVICE
                                           : ERROR_UNSUPPORTED,
              "%s", why);
    return fail_remedy(error, outcome == OUTCOME_NO_MEMORY ? "Lower the budget."
                              : outcome                    ? "Load the model again."
                                                           : "Use the device \"cpu\".");
}

bool shim_start(Adapter *adapter, Error *error) {
    *adapter = (Adapter){0};
    return await_call("start", WORD(&adapter->most_buffer_bytes), WORD(&adapter->free_bytes),
                      WORD(&adapter->worthwhile), WORD(adapter->name), error);
}

// NOLINTBEGIN(performance-no-int-to-ptr)
ShimBuffer *shim_buffer(uint32_t bytes) {
    return (ShimBuffer *)page_gpu("buffer", (uintptr_t[]){bytes});
}

ShimPipeline *shim_pipeline(const char *source) {
    return (ShimPipeline *)page_gpu("pipeline", (uintptr_t[]){WORD(source)});
}

ShimGroup *shim_group(ShimBuffer *const buffers[BINDINGS]) {
    return (ShimGroup *)page_gpu("group", (const uintptr_t *)buffers);
}
// NOLINTEND(performance-no-int-to-ptr)

void shim_release(ShimBuffer *buffer, ShimPipeline *pipeline, ShimGroup *group) {
    page_gpu("release", (uintptr_t[]){WORD(buffer), WORD(pipeline), WORD(group)});
}

/* What is written waits in the browser's memory until the GPU has taken it. */
void shim_write(ShimBuffer *buffer, uint32_t offset, const void *bytes, uint32_t size) {
    static uint64_t unsent;
    page_gpu("write", (uintptr_t[]){WORD(buffer), offset, WORD(bytes), size});
    if ((unsent += size) < MOST_UNSENT_BYTES) return;
    page_gpu_await("drain", (uintptr_t[]){0});
    unsent = 0;
}

void shim_copy(const Copy *copies, uint32_t count) {
    page_gpu("copy", (uintptr_t[]){WORD(copies), count});
}

void shim_run(const Dispatch *dispatches, uint32_t count) {
    page_gpu("run", (uintptr_t[]){WORD(dispatches), count});
}

bool shim_wait(ShimBuffer *buffer, uint32_t offset, void *out, uint32_t size, Error *error) {
    return await_call("wait", WORD(buffer), offset, WORD(out), size, error);
}
