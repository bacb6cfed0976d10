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

bool cards_probe(const weir_model_options *options, const DeviceApi **api, DeviceInfo *info, Error *error) {
    Cards cards;
    *api = NULL;
    return cards_parse(options->gpus, &cards, error) && (*api = device_plugin("cuda", error)) &&
           (*api)->probe(cards.numbers[0], info, error);
}
