#include "engine/placement/words.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/size.h"

Words size_words(uint64_t bytes) {
    Words words;
    if (bytes < 1000000000)
        snprintf(words.text, sizeof words.text, "%.1f MB", (double)bytes / 1e6);
    else
        snprintf(words.text, sizeof words.text, "%.2f GB", (double)bytes / 1e9);
    return words;
}

Words size_option(uint64_t bytes) {
    Words words;
    snprintf(words.text, sizeof words.text, "%" PRIu64 "M", ceil_div(bytes, 1 << 20));
    return words;
}

static void add_placement(const Plan *plan, Buffer *out) {
    bool gpu = route_on_gpu(plan->route);
    uint64_t vram = plan->bytes[TIER_VRAM][PART_EXPERTS], ram = plan->bytes[TIER_RAM][PART_EXPERTS];
    uint64_t disk = plan->bytes[TIER_DISK][PART_EXPERTS];
    if (plan->route == ROUTE_GPU_RESIDENT || plan->route == ROUTE_CPU_RESIDENT) {
        buffer_add(out, STR(", resident"));
        return;
    }
    if (plan->config.streamed_layers)
        buffer_printf(out, ", %u layers streamed from %s", plan->config.streamed_layers,
                      gpu ? "RAM" : "disk");
    if (gpu && (ram || vram)) buffer_printf(out, ", %s of experts on the GPU", size_words(vram).text);
    if (ram) buffer_printf(out, ", %s%s in RAM", size_words(ram).text, gpu ? "" : " of experts");
    if (disk) buffer_printf(out, " and %s on disk", size_words(disk).text);
}

Words plan_words(const Plan *plan) {
    Buffer out = {0};
    buffer_printf(&out, "on %s (%s)", plan->api->name,
                  plan->config.variant ? plan->config.variant : plan->machine.description);
    add_placement(plan, &out);
    buffer_printf(&out, "; context %u; at most ", plan->config.max_context);
    if (plan->vram_bytes) buffer_printf(&out, "%s of GPU memory and ", size_words(plan->vram_bytes).text);
    buffer_printf(&out, "%s of RAM", size_words(plan->ram_bytes).text);
    Words words;
    snprintf(words.text, sizeof words.text, "%s", buffer_str(&out).data);
    buffer_free(&out);
    return words;
}
