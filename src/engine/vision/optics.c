#include "engine/vision/optics.h"

#include "base/size.h"
#include "base/system.h"
#include "device/loader.h"
#include "engine/store.h"
#include "engine/vision/encoder.h"

enum { MAX_VARIANTS = 16, MOST_IMAGE_TOKENS = 1 << 16 };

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

static void use_device(Optics *optics, const DeviceApi *api, const char *variant) {
    const char *names[MAX_VARIANTS];
    optics->api = api;
    optics->variant = NULL;
    for (size_t i = variant ? api->variants(names, MAX_VARIANTS) : 0; i-- > 0;)
        if (strcmp(names[i], variant) == 0) optics->variant = names[i];
}

static bool measure(Optics *optics, const weir_model_options *o, Error *error) {
    bool lossless = o->numerics == WEIR_NUMERICS_LOSSLESS;
    const DeviceApi *gpu = lossless || o->device == WEIR_DEVICE_CPU ? NULL : device_plugin("cuda", error);
    uint64_t own, ram;
    optics->threads = o->threads ? o->threads : system_cores();
    if (gpu) use_device(optics, gpu, o->kernels);
    if (gpu && encoder_measure(optics, &own, &ram, error)) optics->bytes = (TowerBytes){0, own, ram};
    use_device(optics, lossless ? reference_device() : cpu_device(), o->kernels);
    if (!encoder_measure(optics, &own, &ram, error)) return false;
    optics->bytes.ram = own + ram;
    return true;
}

void optics_follow(Optics *optics, const Plan *plan) {
    if (plan->bytes[TIER_VRAM][PART_VISION]) use_device(optics, plan->api, plan->config.variant);
}

static bool find_tower(Optics *optics, const char *name, const Checkpoint *checkpoint, const Model *model,
                       const weir_model_options *o, bool download, Error *error) {
    if (!tower_could_serve(model)) {
        error_set(error, ERROR_NOT_FOUND, "Weir has no vision tower for the architecture %s",
                  model->family->architecture);
        return fail_remedy(error, "Choose a model that can see, such as Qwen3.5 or MiniCPM-V.");
    }
    if (checkpoint->kind == CHECKPOINT_HF && !o->mmproj)
        optics->source = checkpoint;
    else if (!open_projector(optics, name, checkpoint->path, o, download, error))
        return false;
    return tower_build(optics->source, model, (TowerOptions){o->image_max_tokens, .outline = true},
                       &optics->outline, error) &&
           measure(optics, o, error);
}

bool optics_open(Optics *optics, const char *name, const Checkpoint *checkpoint, const Model *model,
                 const weir_model_options *o, bool download, Error *error) {
    *optics = (Optics){0};
    if (o->image_max_tokens > MOST_IMAGE_TOKENS)
        return fail(error, ERROR_INVALID_ARGUMENT, "image_max_tokens is over its limit of %d",
                    MOST_IMAGE_TOKENS);
    Error *why = &optics->absence;
    if (find_tower(optics, name, checkpoint, model, o, download, why)) return true;
    optics->source = NULL;
    optics->bytes = (TowerBytes){0};
    error_add_context(why, "this model cannot take images");
    *error = *why;
    if (error->code == ERROR_NOT_FOUND && !o->mmproj) error->code = ERROR_UNSUPPORTED;
    if (optics_wanted(o) || why->code == ERROR_CANCELLED) return false;
    if (why->code != ERROR_NOT_FOUND) log_line(&(Log){o->log, o->user}, LOG_WARNING, "%s", why->message);
    why->code = ERROR_UNSUPPORTED;
    return true;
}

void optics_close(Optics *optics) {
    tower_free(&optics->outline);
    checkpoint_close(optics->projector);
}
