#include "device/loader.h"

#include <dlfcn.h>
#include <stdlib.h>

static void plugin_path(const char *name, Buffer *path) {
    static const char anchor = 0;
    Dl_info self;
    /* For code in the main program, dladdr gives only the name that it was called by. */
    bool in_library = dladdr(&anchor, &self) && strstr(self.dli_fname, ".so");
    char *file = realpath(in_library ? self.dli_fname : "/proc/self/exe", NULL);
    if (file) buffer_append(path, file, (size_t)(strrchr(file, '/') + 1 - file));
    free(file);
    buffer_printf(path, "libweir-%s.so", name);
}

static const DeviceApi *open_plugin(const char *name, const char *path, Error *error) {
    if (path_kind(path) == PATH_MISSING) {
        error_set(error, ERROR_UNSUPPORTED, "this build has no %s plug-in (%s)", name, path);
        error_set_remedy(error, "Build Weir with that device's toolkit installed, or use --device cpu.");
        return NULL;
    }
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    void *symbol = library ? dlsym(library, DEVICE_PLUGIN_ENTRY) : NULL;
    if (!symbol) {
        error_set(error, ERROR_DEVICE, "cannot load the %s plug-in: %s", name, dlerror());
        return NULL;
    }
    DevicePluginEntry *entry;
    memcpy(&entry, &symbol, sizeof entry);
    const DeviceApi *api = entry();
    if (api->abi == DEVICE_ABI) return api;
    error_set(error, ERROR_DEVICE, "%s belongs to another version of Weir", path);
    return NULL;
}

const DeviceApi *device_plugin(const char *name, Error *error) {
#ifdef __EMSCRIPTEN__
    if (strcmp(name, "webgpu") == 0) return webgpu_device();
#endif
    Buffer path = {0};
    plugin_path(name, &path);
    const DeviceApi *api = NULL;
    if (path.failed)
        (void)fail_memory(error);
    else
        api = open_plugin(name, path.data, error);
    buffer_free(&path);
    return api;
}

bool device_place_experts_from(Device *device, const Program *program, uint64_t offset, Error *error) {
    size_t count = 0;
    for (uint32_t bank = 0; bank < program->bank_count; bank++) count += program->banks[bank].count;
    ExpertSlot *slots = mem_alloc(count, sizeof *slots), *next = slots;
    if (!slots) return fail_memory(error);
    for (uint32_t bank = 0; bank < program->bank_count; bank++) {
        for (uint32_t expert = 0; expert < program->banks[bank].count; expert++) {
            *next++ = (ExpertSlot){bank, expert, offset};
            offset += device->api->expert_bytes(device, bank);
        }
    }
    bool ok = device->api->place_experts(device, slots, count, error);
    mem_free(slots);
    return ok;
}

bool device_place_all_experts(Device *device, const Program *program, Error *error) {
    uint64_t bytes = 0;
    for (uint32_t bank = 0; bank < program->bank_count; bank++)
        bytes += program->banks[bank].count * device->api->expert_bytes(device, bank);
    return device->api->reserve_experts(device, bytes, error) &&
           device_place_experts_from(device, program, 0, error);
}
