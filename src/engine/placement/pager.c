#include "engine/placement/pager.h"

#include "device/loader.h"

struct Pager {
    Device *device;
    PagerCounts counts;
};

Pager *pager_open(Model *model, const Plan *plan, Error *error) {
    Pager *pager = mem_alloc(1, sizeof *pager);
    if (!pager) return (void)fail_memory(error), NULL;
    pager->device = plan->api->open(&model->program, &plan->config, error);
    if (pager->device && device_place_all_experts(pager->device, &model->program, error)) return pager;
    pager_close(pager);
    return NULL;
}

void pager_close(Pager *pager) {
    if (pager && pager->device) pager->device->api->close(pager->device);
    mem_free(pager);
}

Device *pager_device(const Pager *pager) {
    return pager->device;
}

bool pager_begin(Pager *pager, const Step *step, Error *error) {
    return pager->device->api->begin(pager->device, step, error);
}

bool pager_run(Pager *pager, uint32_t end_layer, Error *error) {
    MissingExperts missing;
    RunStatus status = pager->device->api->run(pager->device, end_layer, &missing, error);
    if (status == RUN_PENDING)
        return fail(error, ERROR_DEVICE, "expert bank %u is not resident", missing.bank);
    return status == RUN_DONE;
}

bool pager_finish(Pager *pager, Error *error) {
    return pager->device->api->finish(pager->device, error);
}

PagerCounts pager_counts(const Pager *pager) {
    return pager->counts;
}
