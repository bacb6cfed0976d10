/* Opens a model's prefix cache, and saves it. */
#include <stdio.h>

#include "engine/engine.h"
#include "engine/fingerprint.h"
#include "state/checksum.h"

static void name_layout(const Plan *plan, StateIdentity *identity) {

    snprintf(identity->layout, sizeof identity->layout, "%s %s %s", plan->api->name, plan_kernels(plan),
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
    if (!checkpoint_fingerprint(m->checkpoint, &identity.model, error)) return false;
    identity.model = checksum(identity.model, &m->kv_dtype, sizeof m->kv_dtype);
    identity.model = checksum(identity.model, &m->yarn_factor, sizeof m->yarn_factor);
    const Program *program = model_whole_program(m);
    for (const State *s = program->states; s < program->states + program->state_count; s++)
        if (s->window) identity.model = checksum(identity.model, &s->window, sizeof s->window);
    uint64_t volume = 0;
    if (m->model.ngram_volume && !checkpoint_fingerprint(m->model.ngram_volume, &volume, error)) return false;
    identity.model ^= volume ^ m->split.mark;
    /* A drafter's keys and values are in the pages. */
    uint64_t drafter = m->model.drafter.kind;
    if (m->drafting.companion && !checkpoint_fingerprint(m->drafting.companion, &drafter, error))
        return false;
    if (drafter) identity.model = checksum(identity.model, &drafter, sizeof drafter);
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
