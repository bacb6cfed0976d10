#include "engine/placement/cards.h"

#include "device/loader.h"

bool cards_parse(const char *text, Cards *cards, Error *error) {
    *cards = (Cards){0};
    for (const char *at = text; at; at = *at ? at + 1 : NULL) {
        at += strspn(at, " ");
        size_t digits = strspn(at, "0123456789");
        uint32_t number = 0;
        for (size_t i = 0; i < digits; i++) number = MIN(10 * number + (uint32_t)(at[i] - '0'), MOST_CARDS);
        at += digits + strspn(at + digits, " ");
        if (!digits || number == MOST_CARDS || cards->count == MOST_CARDS || (*at && *at != ',')) {
            error_set(error, ERROR_INVALID_ARGUMENT, "\"%.100s\" is not a list of GPUs", text);
            return fail_remedy(error, "Give --gpus their numbers, below %d, such as 0,1.", MOST_CARDS);
        }
        cards->numbers[cards->count++] = number;
    }
    return true;
}

static bool probe_plugin(const char *name, uint32_t card, const DeviceApi **api, DeviceInfo *info,
                         Error *error) {
    return (*api = device_plugin(name, error)) && (*api)->probe(card, info, error);
}

/* Starting Vulkan takes a moment, which a machine without a graphics driver is spared. */
bool cards_try_webgpu(void) {
    return !FILES_CROSS_THREADS || path_kind("/dev/dri") != PATH_MISSING;
}

bool cards_probe(const weir_model_options *options, const DeviceApi **api, DeviceInfo *info, Error *error) {
    Cards cards;
    const DeviceApi *other;
    *api = NULL;
    if (!cards_parse(options->gpus, &cards, error)) return false;
    if (probe_plugin(options->device == WEIR_DEVICE_WEBGPU ? "webgpu" : "cuda", cards.numbers[0], api, info,
                     error))
        return true;
    if (options->device || !cards_try_webgpu() ||
        !probe_plugin("webgpu", cards.numbers[0], &other, info, &(Error){0}) || info->doubtful)
        return *info = (DeviceInfo){0}, false;
    return *api = other, true;
}
