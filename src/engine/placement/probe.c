/* weir_probe */
#include "base/measure.h"
#include "base/system.h"
#include "device/loader.h"
#include "engine/placement/answer.h"
#include "engine/placement/cards.h"
#include "engine/store.h"

static void report_device(Buffer *out, const DeviceInfo *info) {
    report_text(out, "name", str_from(info->description));
    report_open(out, "kernels", '[');
    for (size_t i = 0; i < info->variant_count; i++) report_text(out, NULL, str_from(info->variants[i]));
    report_close(out, ']');
}

static void report_features(Buffer *out) {
    report_open(out, "features", '[');
#ifdef __x86_64__
#define REPORT_FEATURE(name)                                                                                 \
    if (__builtin_cpu_supports(name)) report_text(out, NULL, STR(name))
    REPORT_FEATURE("avx");
    REPORT_FEATURE("avx2");
    REPORT_FEATURE("fma");
    REPORT_FEATURE("avx512f");
    REPORT_FEATURE("avx512bw");
    REPORT_FEATURE("avx512vnni");
    REPORT_FEATURE("avx512bf16");
#elif defined(__aarch64__)
    report_text(out, NULL, STR("neon"));
#endif
    report_close(out, ']');
}

static void report_host(Buffer *out) {
    DeviceInfo info;
    Error never;
    cpu_device()->probe(0, &info, &never);
    report_open(out, "cpu", '{');
    report_device(out, &info);
    report_features(out);
    report_count(out, "cores", system_cores());
    report_close(out, '}');
    report_open(out, "memory", '{');
    report_known(out, "total_bytes", (double)system_total_memory());
    report_known(out, "free_bytes", (double)info.free_bytes);
    report_known(out, "bytes_per_s", measure_memory_speed(system_cores()));
    report_close(out, '}');
}

/* Returns whether it has any. */
static bool report_cards(Buffer *out, const char *name, Error *why) {
    DeviceInfo info;
    const DeviceApi *api = device_plugin(name, why);
    if (!api || !api->probe(0, &info, why)) return false;
    for (uint32_t card = 0, cards = info.cards; card < cards; card++) {
        if (card && !api->probe(card, &info, why)) continue;
        report_open(out, NULL, '{');
        report_text(out, "device", str_from(api->name));
        report_count(out, "number", card);
        report_device(out, &info);
        report_count(out, "free_bytes", info.free_bytes + info.own_bytes);
        report_close(out, '}');
    }
    return true;
}

static void report_gpus(Buffer *out) {
    Error why;
    report_open(out, "gpus", '[');
    bool found = report_cards(out, "cuda", &why);
    found |= cards_try_webgpu() && report_cards(out, "webgpu", &(Error){0});
    report_close(out, ']');
    report_text(out, "no_gpu_reason", str_from(found ? NULL : why.message));
}

/* Reads the largest stored model, or with none, a file that it writes for the purpose. */
static double store_speed(const HubConfig *config) {
    enum { ENOUGH_BYTES = 128 << 20 };
    Arena arena = {0};
    Error ignored;
    HubEntry *entries = NULL;
    const HubEntry *largest = NULL;
    size_t count = 0;
    hub_list(config, &arena, &entries, &count, &ignored);
    for (size_t i = 0; i < count; i++)
        if (entries[i].bytes >= (largest ? largest->bytes : ENOUGH_BYTES)) largest = &entries[i];
    Checkpoint *checkpoint = largest ? checkpoint_open(largest->path, &ignored) : NULL;
    const File *file = checkpoint ? main_file(checkpoint) : NULL;
    double speed = file ? measure_disk_speed(file) : measure_folder_speed(config->cache, ENOUGH_BYTES);
    checkpoint_close(checkpoint);
    arena_free(&arena);
    return speed;
}

weir_status weir_probe(const weir_store_options *store, char **json) {
    Error error;
    Buffer out = {0};
    HubConfig config = {.cache = "."};
    if (store && !store_config(store, &config, &error)) return give_answer(false, &out, json, &error);
    report_open(&out, NULL, '{');
    report_host(&out);
    report_gpus(&out);
    report_open(&out, "disk", '{');
    report_text(&out, "path", str_from(config.cache));
    report_known(&out, "free_bytes", (double)path_free_space(config.cache));
    report_known(&out, "bytes_per_s", store_speed(&config));
    report_close(&out, '}');
    return give_answer(true, &out, json, &error);
}
