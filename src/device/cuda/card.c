#include "device/cuda/card.h"

#include <ctype.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "device/cuda/growth.h"
#include "device/cuda/status.h"

/* What a context takes on the card, in all and for each processor's threads, and what the driver takes of
 * RAM. It does not say, so these are rounded up from an H100. */
enum { CONTEXT_BYTES = 256 << 20, PROCESSOR_BYTES = 5 << 19, DRIVER_RAM_BYTES = 112 << 20 };

/* Each adds to the one before: dependent launch, then wgmma. */
static const char *const variant_names[] = {"sm80", "sm90", "sm90a"};

static size_t variant_of(const Gpu *gpu) {
    return gpu->warpgroups ? 2 : gpu->dependent_launch ? 1 : 0;
}

static bool find_card(uint32_t number, Gpu *gpu, struct cudaDeviceProp *card, Error *error) {
    int driver = 0, count = 0;
    if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0)
        return fail(error, ERROR_DEVICE, "this machine has no NVIDIA driver");
    cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaSuccess && number >= (uint32_t)count) {
        error_set(error, ERROR_DEVICE, "there is no GPU %u: this machine has %d", number, count);
        return fail_remedy(error, "Number them from 0 in --gpus.");
    }
    if (status == cudaSuccess) status = cudaGetDeviceProperties(card, (int)number);
    if (status == cudaErrorInsufficientDriver) {
        error_set(error, ERROR_DEVICE, "the NVIDIA driver runs CUDA %d.%d, and this build needs %d",
                  driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
        return fail_remedy(error, "Update the driver, or use --device cpu.");
    }
    if (status != cudaSuccess)
        return fail(error, ERROR_DEVICE, "no NVIDIA card can be used: %s", cudaGetErrorString(status));
    if (card->major < 8)
        return fail(error, ERROR_DEVICE, "the %s has compute capability %d.%d, and Weir needs 8.0",
                    card->name, card->major, card->minor);
    status = gpu_describe(gpu, number);
    return status == cudaSuccess ||
           fail(error, ERROR_DEVICE, "cannot start on the %s (compute capability %d.%d): %s", card->name,
                card->major, card->minor, cudaGetErrorString(status));
}

bool card_probe(uint32_t number, DeviceInfo *info, Error *error) {
    Gpu gpu;
    struct cudaDeviceProp card;
    size_t free_bytes, total_bytes;
    int cards = 1;
    if (!find_card(number, &gpu, &card, error) ||
        !cuda_ok(cudaMemGetInfo(&free_bytes, &total_bytes), "starting", error))
        return false;
    cudaGetDeviceCount(&cards);
    *info = (DeviceInfo){.card = number, (uint32_t)cards, .variant_count = (uint32_t)variant_of(&gpu) + 1};
    memcpy((void *)info->variants, (const void *)variant_names, sizeof variant_names);
    snprintf(info->description, sizeof info->description, "%.100s", card.name);
    info->free_bytes = free_bytes - MIN(growth_promised(), free_bytes);
    info->own_bytes = CONTEXT_BYTES + (uint64_t)gpu.processors * PROCESSOR_BYTES;
    info->host_bytes = DRIVER_RAM_BYTES;
    return true;
}

bool card_describe(Gpu *gpu, const DeviceConfig *config, Error *error) {
    const char *variant = config->variant;
    struct cudaDeviceProp card;
    if (gpu_describe(gpu, config->card) != cudaSuccess && !find_card(config->card, gpu, &card, error))
        return false;
    for (size_t i = 0; variant && i <= variant_of(gpu); i++) {
        if (strcmp(variant, variant_names[i]) != 0) continue;
        gpu->dependent_launch = i >= 1;
        gpu->warpgroups = i >= 2;
        return true;
    }
    return !variant || fail(error, ERROR_UNSUPPORTED, "this card has no kernel set named %s", variant);
}

static const char *const kernel_names[KERNEL_COUNT] = {
    [KERNEL_EMBED] = "embed",
    [KERNEL_MATVEC] = "matvec",
    [KERNEL_EXPERTS] = "experts",
    [KERNEL_GEMM_NARROW] = "gemm32",
    [KERNEL_GEMM_WIDE] = "gemm128",
    [KERNEL_NORM] = "norm",
    [KERNEL_ELEMENTWISE] = "elementwise",
    [KERNEL_HADAMARD] = "hadamard",
    [KERNEL_ROUTE] = "route",
    [KERNEL_TOP] = "top",
    [KERNEL_CONV] = "conv",
    [KERNEL_DELTA_DECODE] = "delta_decode",
    [KERNEL_DELTA_PREFILL] = "delta_prefill",
    [KERNEL_DELTA_GENERAL] = "delta_general",
    [KERNEL_MAMBA] = "mamba",
    [KERNEL_MAMBA_GENERAL] = "mamba_general",
    [KERNEL_ATTENTION_DECODE] = "attention_decode",
    [KERNEL_ATTENTION_PREFILL] = "attention_prefill",
    [KERNEL_ATTENTION_GENERAL] = "attention_general",
    [KERNEL_RELATIVE] = "relative",
    [KERNEL_MIX] = "mix",
    [KERNEL_SINKHORN] = "sinkhorn",
    [KERNEL_LIKENESS] = "likeness",
    [KERNEL_POOL] = "pool",
    [KERNEL_INDEX] = "index",
    [KERNEL_SPARSE] = "sparse",
    [KERNEL_SPARSE_GENERAL] = "sparse_general",
    [KERNEL_HELP] = "experts_on_cpu",
};

/* Slots' names outlive a device. The last index is whether the slot uses wgmma. */
static char slot_names[KERNEL_COUNT][FORMAT_COUNT][2][40];

static int formats_of(int kernel) {
    return kernel < FIRST_PLAIN_KERNEL ? FORMAT_COUNT : 1;
}

static void name_slots(void) {
    for (int kernel = 0; kernel < KERNEL_COUNT; kernel++) {
        for (int i = 0; i < 2 * formats_of(kernel); i++) {
            char *name = slot_names[kernel][i / 2][i % 2];
            snprintf(name, sizeof slot_names[0][0][0], "%s_%s_%s", kernel_names[kernel],
                     format_traits(i / 2)->name, i % 2 ? "sm90a" : "sm80");
            for (; *name; name++) *name = (char)tolower(*name);
        }
    }
}

size_t card_kernels(const Gpu *gpu, KernelSlot *slots, size_t capacity) {
    static pthread_once_t named = PTHREAD_ONCE_INIT;
    pthread_once(&named, name_slots);
    size_t count = 0;
    for (int kernel = 0; kernel < KERNEL_COUNT; kernel++) {
        bool warpgroups = gpu->warpgroups && kernel == KERNEL_GEMM_WIDE;
        for (int format = 0; format < formats_of(kernel); format++) {
            if (!format_has_kernels(format) || (kernel == KERNEL_GEMM_NARROW && !format_is_common(format)))
                continue;
            if (count < capacity)
                slots[count] =
                    (KernelSlot){slot_names[kernel][format][warpgroups], gpu->used[kernel][format]};
            count++;
        }
    }
    return count;
}
