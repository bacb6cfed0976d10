#include "program/profile.h"

#include <string.h>

void profile_add(Profile *profile, const OpCost *cost) {
    uint32_t i = 0;
    while (i < profile->count && i < MAX_PROFILED - 1 && strcmp(profile->ops[i].name, cost->name) != 0) i++;
    OpCost *total = &profile->ops[i];
    if (i == profile->count) {
        *total = (OpCost){"others"};
        if (i < MAX_PROFILED - 1) memcpy(total->name, cost->name, sizeof total->name);
        profile->count++;
    }
    total->seconds += cost->seconds;
    total->bytes += cost->bytes;
    total->multiply_adds += cost->multiply_adds;
}
