/* Prometheus's text format. */
#include "base/size.h"
#include "server/service.h"

typedef struct Sample {
    const char *model;
    uint64_t loaded, running, queued, ram, vram, vram_weights, ram_weights, disk_weights;
    weir_model_stats stats;
} Sample;

#define AT(member) offsetof(Sample, member)

/* A name that ends in _total is a counter's. Those of a model start again when it is loaded again. */
static const struct {
    const char *name;
    size_t offset;
    const char *help;
} series[] = {
    {"model_loaded", AT(loaded), "1 while the model is loaded"},
    {"requests_running", AT(running), "Requests whose reply is under way"},
    {"requests_queued", AT(queued),
     "Requests that wait for a session, for KV pages or for the model to load"},
    {"kv_capacity_tokens", AT(stats.kv_capacity), "Tokens that the device holds for all requests together"},
    {"kv_used_tokens", AT(stats.kv_used), "Of those, the ones that belong to running requests"},
    {"host_context_bytes", AT(stats.host_context_used), "RAM that holds cached state off the device"},
    {"ram_bytes", AT(ram), "The most RAM that the model will take"},
    {"vram_bytes", AT(vram), "The most GPU memory that the model will take"},
    {"vram_weight_bytes", AT(vram_weights), "GPU memory that holds weights"},
    {"ram_weight_bytes", AT(ram_weights), "RAM that holds weights"},
    {"disk_weight_bytes", AT(disk_weights), "Weights that are read from disk when they are needed"},
    {"prefilled_tokens_total", AT(stats.prefilled_tokens), "Prompt tokens that were computed"},
    {"cached_tokens_total", AT(stats.cached_tokens), "Prompt tokens that came from the prefix cache"},
    {"generated_tokens_total", AT(stats.generated_tokens), "Tokens that were generated"},
    {"drafted_tokens_total", AT(stats.drafted_tokens), "Tokens that were guessed ahead"},
    {"accepted_tokens_total", AT(stats.accepted_tokens), "Of those, the ones that were right"},
    {"expert_hits_total", AT(stats.expert_hits), "Routed experts that were in the fastest tier"},
    {"expert_misses_total", AT(stats.expert_misses), "Routed experts that were not"},
    {"disk_read_bytes_total", AT(stats.disk_bytes), "Weights that were read after loading"},
};

void metrics_count(Service *service, const Route *route, unsigned status) {
    atomic_fetch_add(&service->answered[route ? route - routes : MAX_ROUTES][status], 1);
}

static Sample sample_of(const Pool *pool, const Entry *entry) {
    Load load = pool_load_of(pool, entry);
    Sample s = {entry->card.name, entry->model != NULL, load.running, load.queued, .stats = {sizeof s.stats}};
    if (!entry->model) return s;
    weir_model_get_stats(entry->model, &s.stats);
    uint64_t waiting = MIN(s.stats.waiting_sessions, s.running);
    s.running -= waiting;
    s.queued += waiting;
    s.ram = entry->card.ram_bytes;
    s.vram = entry->card.vram_bytes;
    const weir_model_info *info = weir_model_get_info(entry->model);
    s.vram_weights = info->vram_weight_bytes;
    s.ram_weights = info->ram_weight_bytes;
    s.disk_weights = info->disk_weight_bytes;
    return s;
}

static void write_heading(Buffer *out, const char *name, const char *help) {
    bool counter = str_ends(str_from(name), STR("_total"));
    buffer_printf(out, "# HELP weir_%s %s\n# TYPE weir_%s %s\n", name, help, name,
                  counter ? "counter" : "gauge");
}

static void write_name(Buffer *out, const char *name, const char *model) {
    buffer_printf(out, "weir_%s{model=\"", name);
    for (const char *c = model; *c; c++)
        buffer_printf(out, strchr("\"\\\n", *c) ? "\\%c" : "%c", *c == '\n' ? 'n' : *c);
    buffer_printf(out, "\"} ");
}

static void write_models(Buffer *out, Pool *pool) {
    Buffer taken = {0};
    pthread_mutex_lock(&pool->lock);
    for (const Entry *entry = pool->entries; entry; entry = entry->next) {
        Sample sample = sample_of(pool, entry);
        if (entry->listed) buffer_append(&taken, &sample, sizeof sample);
    }
    pthread_mutex_unlock(&pool->lock);

    const Sample *samples = (const Sample *)taken.data;
    for (size_t i = 0; i < COUNT_OF(series); i++) {
        write_heading(out, series[i].name, series[i].help);
        for (size_t j = 0; j < taken.size / sizeof *samples; j++) {
            write_name(out, series[i].name, samples[j].model);
            buffer_printf(out, "%" PRIu64 "\n",
                          *(const uint64_t *)((const char *)&samples[j] + series[i].offset));
        }
    }
    write_heading(out, "kv_usage_ratio", "The share of the KV pool that running requests hold");
    for (size_t j = 0; j < taken.size / sizeof *samples; j++) {
        const weir_model_stats *stats = &samples[j].stats;
        write_name(out, "kv_usage_ratio", samples[j].model);
        buffer_printf(out, "%.4f\n", (double)stats->kv_used / (double)MAX(stats->kv_capacity, 1));
    }
    out->failed |= taken.failed;
    buffer_free(&taken);
}

void metrics_answer(Query *query) {
    Buffer *out = &query->out;
    write_models(out, &query->service->pool);
    write_heading(out, "http_requests_total",
                  "Requests by the status of their answer; 499 if the client left");
    for (size_t route = 0; route <= MAX_ROUTES; route++) {
        for (unsigned status = 0; status < MAX_STATUS; status++) {
            uint64_t count = atomic_load(&query->service->answered[route][status]);
            if (count)
                buffer_printf(out, "weir_http_requests_total{route=\"%s\",status=\"%u\"} %" PRIu64 "\n",
                              route < route_count ? routes[route].path : "other", status, count);
        }
    }
}
