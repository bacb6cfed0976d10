/* Opens a model's prefix cache, and saves it. */
#include <stdio.h>
#include <sys/stat.h>

#include "base/size.h"
#include "engine/engine.h"
#include "state/checksum.h"

enum { SAMPLE_BYTES = 256, MAX_VARIANTS = 16 };

/* Hashing every weight would take minutes. Fine-tunes of one model differ in a sample of each tensor, and an
 * edit in place changes the file's time. */
static bool fingerprint(const Checkpoint *checkpoint, uint64_t *sum, Error *error) {
    Buffer settings = {0};
    json_write(&settings, checkpoint->settings);
    *sum = checksum(0, settings.data, settings.size);
    bool ok = !settings.failed || fail_memory(error);
    buffer_free(&settings);
    for (size_t i = 0; i < checkpoint->file_count; i++) {
        struct stat status = {0};
        (void)stat(checkpoint->files[i]->name, &status);
        const uint64_t facts[] = {checkpoint->files[i]->size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
        *sum = checksum(*sum, facts, sizeof facts);
    }
    for (const Tensor *t = checkpoint->tensors; ok && t < checkpoint->tensors + checkpoint->tensor_count;
         t++) {
        char sample[SAMPLE_BYTES];
        size_t size = MIN(t->bytes, sizeof sample);
        ok = file_read(t->file, t->offset + (t->bytes - size) / 2, sample, size, error);
        if (ok) *sum = checksum(*sum, sample, size);
    }
    return ok;
}

static void name_layout(const Plan *plan, StateIdentity *identity) {
    const char *names[MAX_VARIANTS];
    size_t count = plan->api->variants(names, MAX_VARIANTS);
    snprintf(identity->layout, sizeof identity->layout, "%s %s %s", plan->api->name,
             plan->config.variant ? plan->config.variant : names[count - 1],
             plan->decode_always ? "reproducible" : "fast");
}

bool prefix_cache_open(weir_model *m, const char *file, Error *error) {
    const DeviceConfig *device = &m->plan.config;
    CacheConfig config = {device->pages, device->max_sequences, device->slots - device->max_sequences,
                          m->plan.host_context, m->log};
    if (!cache_open(&m->cache, m->device, &config, error)) return false;
    if (!file) return true;
    StateIdentity identity = {0};
    name_layout(&m->plan, &identity);
    if (!fingerprint(m->checkpoint, &identity.model, error)) return false;
    cache_attach_file(&m->cache, file, &identity);
    return true;
}

/* An entry at a time, so that a request never waits for all of them. */
static bool save(weir_model *m, Error *error) {
    bool ok = true;
    for (bool done = false; ok && !done;) {
        model_lock(m);
        ok = cache_save_one(&m->cache, &done, error);
        model_unlock(m);
    }
    return ok;
}

weir_status weir_model_save_cache(weir_model *model) {
    Error error;
    return api_result(save(model, &error), &error);
}

void prefix_cache_close(weir_model *m) {
    Error error;
    if (!save(m, &error))
        log_line(&m->log, LOG_WARNING, "the prefix cache is saved in part: %s", error.message);
    cache_close(&m->cache);
}
