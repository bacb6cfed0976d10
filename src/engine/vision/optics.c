#include "engine/vision/optics.h"

#include "base/size.h"
#include "base/system.h"
#include "engine/placement/cards.h"
#include "engine/store.h"
#include "engine/vision/encoder.h"

enum { MOST_IMAGE_TOKENS = 1 << 16 };

/* Leaves `path` empty if there is none. */
static bool find_projector(const char *name, const char *model_path, const weir_model_options *o,
                           bool download, Buffer *path, Error *error) {
    HubConfig config;
    bool from_hub = store_means_hub(name, o->store);
    if (o->mmproj && (!from_hub || path_kind(o->mmproj) != PATH_MISSING)) {
        buffer_add(path, str_from(o->mmproj));
        return !path->failed || fail_memory(error);
    }
    if (!from_hub) return hub_projector_beside(model_path, path, error);
    if (!store_config(o->store, &config, error)) return false;
    config.offline |= !download;
    return o->mmproj ? hub_fetch(&config, name, o->mmproj, path, error)
                     : hub_fetch_projector(&config, name, model_path, path, error);
}

static bool open_projector(Optics *optics, const char *name, const char *model_path,
                           const weir_model_options *o, bool download, Error *error) {
    Buffer path = {0};
    bool ok = find_projector(name, model_path, o, download, &path, error);
    if (ok && path.size) {
        optics->source = optics->projector = checkpoint_open(path.data, error);
    } else if (ok) {
        error_set(error, ERROR_NOT_FOUND, "it has no mmproj file");
        error_set_remedy(error, "Put the model's mmproj file beside it, or name one with --mmproj.");
    }
    buffer_free(&path);
    return optics->source;
}

static void use_device(Optics *optics, const DeviceApi *api, const DeviceInfo *info, const char *variant) {
    optics->api = api;
    optics->variant = device_variant(info, variant);
    optics->card = info->card;
}

static bool measure(Optics *optics, Sense sense, const weir_model_options *o, Error *error) {
    bool lossless = o->numerics == WEIR_NUMERICS_LOSSLESS;
    const DeviceApi *api;
    DeviceInfo info;
    bool gpu = cards_allowed(o) && cards_probe(o, &api, &info, error);
    uint64_t own = 0, ram = 0;
    if (gpu) use_device(optics, api, &info, o->kernels);
    bool on_gpu = gpu && (optics->bytes.vram || !optics->bytes.ram) &&
                  encoder_measure(optics, sense, &own, &ram, error);
    TowerBytes sum = {optics->bytes.ram, on_gpu ? optics->bytes.vram + own : 0,
                      on_gpu ? optics->bytes.ram_beside + ram : 0};
    api = lossless ? reference_device() : cpu_device();
    api->probe(0, &info, error);
    use_device(optics, api, &info, o->kernels);
    if (!encoder_measure(optics, sense, &own, &ram, error)) return false;
    sum.ram += own + ram;
    optics->bytes = sum;
    return true;
}

void optics_follow(Optics *optics, const Plan *plan) {
    if (plan->bytes[TIER_VRAM][PART_VISION])
        use_device(optics, plan->api, &plan->machine, plan->config.variant);
}

static bool find_source(Optics *optics, const char *name, const Checkpoint *checkpoint, const Model *model,
                        const weir_model_options *o, bool download, Error *error) {
    if (!tower_could_serve(model, SENSE_SIGHT)) return fail(error, ERROR_NOT_FOUND, "it has no tower");
    if (checkpoint->kind == CHECKPOINT_HF && !o->mmproj) return (optics->source = checkpoint);
    return open_projector(optics, name, checkpoint->path, o, download, error);
}

static bool could_have(const Model *model, Sense sense, Error *error) {
    if (tower_could_serve(model, sense)) return true;
    error_set(error, ERROR_NOT_FOUND, "Weir has no %s tower for the architecture %s",
              sense == SENSE_SIGHT ? "vision" : "audio", model->family->architecture);
    return fail_remedy(error, sense == SENSE_SIGHT
                                  ? "Choose a model that can see, such as Qwen3.5 or Gemma 4."
                                  : "Choose a model that can hear, such as Gemma 4 E4B.");
}

void optics_give_up(Optics *optics, Sense sense, const Error *why) {
    Error *absence = &optics->absences[sense];
    *absence = *why;
    error_add_context(absence, "this model cannot take %s", sense == SENSE_SIGHT ? "images" : "audio");
    absence->code = ERROR_UNSUPPORTED;
    tower_free(&optics->outlines[sense]);
    if (optics_has(optics, SENSE_SIGHT) || optics_has(optics, SENSE_HEARING)) return;
    optics->bytes = (TowerBytes){0};
}

bool optics_open(Optics *optics, const char *name, const Checkpoint *checkpoint, const Model *model,
                 const weir_model_options *o, bool download, Error *error) {
    *optics =
        (Optics){.asked_tokens = o->image_max_tokens, .threads = o->threads ? o->threads : system_cores()};
    if (o->image_max_tokens > MOST_IMAGE_TOKENS)
        return fail(error, ERROR_INVALID_ARGUMENT, "image_max_tokens is over its limit of %d",
                    MOST_IMAGE_TOKENS);
    Error lack = {0};
    bool found = find_source(optics, name, checkpoint, model, o, download, &lack);
    for (Sense sense = 0; sense < SENSE_COUNT; sense++) {
        Error why = lack;
        TowerOptions how = {sense, o->image_max_tokens, .outline = true};
        if (could_have(model, sense, &why) && found &&
            tower_build(optics->source, model, how, &optics->outlines[sense], &why) &&
            measure(optics, sense, o, &why))
            continue;
        optics_give_up(optics, sense, &why);
        bool broken = why.code != ERROR_NOT_FOUND;
        if (sense == SENSE_SIGHT || broken) {
            *error = optics->absences[sense];
            if (broken || o->mmproj) error->code = why.code;
        }
        if (broken && (optics_wanted(o) || why.code == ERROR_CANCELLED)) return false;
        if (broken && (found || sense == SENSE_SIGHT))
            log_line(&(Log){o->log, o->user}, LOG_WARNING, "%s", error->message);
    }
    return optics->bytes.ram || !optics_wanted(o);
}

void optics_close(Optics *optics) {
    for (Sense sense = 0; sense < SENSE_COUNT; sense++) tower_free(&optics->outlines[sense]);
    checkpoint_close(optics->projector);
}
