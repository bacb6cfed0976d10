#include "engine/fingerprint.h"

#include <sys/stat.h>

#include "base/size.h"
#include "state/checksum.h"

enum { SAMPLE_BYTES = 256 };

/* Hashing every weight would take minutes. Fine-tunes of one model differ in a sample of each tensor. */
static bool add_up(const Checkpoint *checkpoint, bool dated, uint64_t *sum, Error *error) {
    Buffer settings = {0};
    json_write(&settings, checkpoint->settings);
    *sum = checksum(0, settings.data, settings.size);
    bool ok = !settings.failed || fail_memory(error);
    buffer_free(&settings);
    for (size_t i = 0; i < checkpoint->file_count; i++) {
        struct stat status = {0};
        if (dated) (void)stat(checkpoint->files[i]->name, &status);
        const uint64_t facts[] = {checkpoint->files[i]->size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
        *sum = checksum(*sum, facts, sizeof facts);
    }
    for (size_t i = 0; ok && i < checkpoint->tensor_count; i++) {
        const Tensor *t = &checkpoint->tensors[i];
        char sample[SAMPLE_BYTES];
        size_t size = MIN(t->bytes, sizeof sample);
        ok = file_read(t->file, t->offset + (t->bytes - size) / 2, sample, size, error);
        if (ok) *sum = checksum(*sum, sample, size);
    }
    return ok;
}

bool checkpoint_fingerprint(const Checkpoint *checkpoint, uint64_t *sum, Error *error) {
    return add_up(checkpoint, true, sum, error);
}

bool checkpoint_contents(const Checkpoint *checkpoint, uint64_t *sum, Error *error) {
    return add_up(checkpoint, false, sum, error);
}
