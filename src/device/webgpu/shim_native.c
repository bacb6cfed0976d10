#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <wgpu.h>

#include "base/size.h"
#include "base/system.h"
#include "device/webgpu/shim.h"
#include "device/webgpu/vulkan_memory.h"
#include "device/webgpu/webgpu.h"

enum { LANDING_BYTES = 16 << 20 };

static struct {
    WGPUDevice device;
    WGPUQueue queue;
    WGPUBindGroupLayout layout;
    WGPUPipelineLayout pipeline_layout;
    WGPUBuffer landing;
    WGPUAdapterInfo info;
    uint64_t most_buffer_bytes;
    bool has_halves;
    Error absence, fault;
    atomic_bool faulty, lost;
    _Atomic uint64_t unsent_bytes;
    pthread_mutex_t landing_lock, fault_lock;
} gpu = {.landing_lock = PTHREAD_MUTEX_INITIALIZER, .fault_lock = PTHREAD_MUTEX_INITIALIZER};

static WGPUStringView view_of(const char *text) {
    return (WGPUStringView){text, strlen(text)};
}

static void note_fault(ErrorCode code, const char *what, WGPUStringView message) {
    pthread_mutex_lock(&gpu.fault_lock);
    if (!gpu.faulty) error_set(&gpu.fault, code, "%s: %.*s", what, (int)message.length, message.data);
    gpu.faulty = true;
    pthread_mutex_unlock(&gpu.fault_lock);
}

static void on_error(const WGPUDevice *device, WGPUErrorType type, WGPUStringView message, void *a, void *b) {
    (void)device, (void)a, (void)b;
    note_fault(type == WGPUErrorType_OutOfMemory ? ERROR_OUT_OF_MEMORY : ERROR_DEVICE, "the GPU failed",
               message);
}

static void on_loss(const WGPUDevice *device, WGPUDeviceLostReason reason, WGPUStringView message, void *a,
                    void *b) {
    (void)device, (void)reason, (void)a, (void)b;
    gpu.lost = true;
    note_fault(ERROR_DEVICE, "the GPU was lost", message);
}

static void on_adapter(WGPURequestAdapterStatus status, WGPUAdapter adapter, WGPUStringView message,
                       void *out, void *b) {
    (void)message, (void)b;
    if (status == WGPURequestAdapterStatus_Success) *(WGPUAdapter *)out = adapter;
}

static void on_device(WGPURequestDeviceStatus status, WGPUDevice device, WGPUStringView message, void *a,
                      void *b) {
    (void)a, (void)b;
    if (status == WGPURequestDeviceStatus_Success)
        gpu.device = device;
    else
        error_set(&gpu.absence, ERROR_DEVICE, "WebGPU cannot start: %.*s", (int)message.length, message.data);
}

static void make_layout(void) {
    WGPUBindGroupLayoutEntry entries[BINDINGS];
    for (uint32_t i = 0; i < BINDINGS; i++) {
        entries[i] = (WGPUBindGroupLayoutEntry){.binding = i, .visibility = WGPUShaderStage_Compute};
        entries[i].buffer.hasDynamicOffset = i <= BIND_TURNS;
        entries[i].buffer.type = i <= BIND_TURNS   ? WGPUBufferBindingType_Uniform
                                 : i < BIND_VALUES ? WGPUBufferBindingType_ReadOnlyStorage
                                                   : WGPUBufferBindingType_Storage;
    }
    gpu.layout = wgpuDeviceCreateBindGroupLayout(
        gpu.device, &(WGPUBindGroupLayoutDescriptor){.entryCount = BINDINGS, .entries = entries});
    gpu.pipeline_layout = wgpuDeviceCreatePipelineLayout(
        gpu.device,
        &(WGPUPipelineLayoutDescriptor){.bindGroupLayoutCount = 1, .bindGroupLayouts = &gpu.layout});
}

/* wgpu answers both requests before it returns. */
static void start(void) {
    WGPUInstanceExtras extras = {{.sType = (WGPUSType)WGPUSType_InstanceExtras},
                                 WGPUInstanceBackend_Primary,
                                 WGPUInstanceFlag_DiscardHalLabels};
    WGPUInstance instance = wgpuCreateInstance(&(WGPUInstanceDescriptor){&extras.chain});
    WGPUAdapter adapter = NULL;
    WGPULimits limits = {0};
    error_set(&gpu.absence, ERROR_DEVICE, "WebGPU finds no GPU");
    error_set_remedy(&gpu.absence, "Install the card's Vulkan driver, or use --device cpu.");
    if (instance)
        wgpuInstanceRequestAdapter(
            instance, &(WGPURequestAdapterOptions){.powerPreference = WGPUPowerPreference_HighPerformance},
            (WGPURequestAdapterCallbackInfo){.callback = on_adapter, .userdata1 = (void *)&adapter});
    if (!adapter) return;
    wgpuAdapterGetInfo(adapter, &gpu.info);
    wgpuAdapterGetLimits(adapter, &limits);
    gpu.has_halves = wgpuAdapterHasFeature(adapter, WGPUFeatureName_ShaderF16);
    WGPUDeviceDescriptor wanted = {.requiredFeatureCount = gpu.has_halves,
                                   .requiredFeatures = (WGPUFeatureName[]){WGPUFeatureName_ShaderF16},
                                   .requiredLimits = &limits,
                                   .deviceLostCallbackInfo.callback = on_loss,
                                   .uncapturedErrorCallbackInfo.callback = on_error};
    wgpuAdapterRequestDevice(adapter, &wanted, (WGPURequestDeviceCallbackInfo){.callback = on_device});
    if (!gpu.device) return;
    gpu.most_buffer_bytes = MIN(limits.maxBufferSize, limits.maxStorageBufferBindingSize);
    gpu.queue = wgpuDeviceGetQueue(gpu.device);
    gpu.landing = wgpuDeviceCreateBuffer(
        gpu.device, &(WGPUBufferDescriptor){.usage = WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst,
                                            .size = LANDING_BYTES});
    make_layout();
}

bool shim_start(Adapter *adapter, Error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    if (!gpu.device) return *error = gpu.absence, false;
    bool discrete = gpu.info.adapterType == WGPUAdapterType_DiscreteGPU;
    *adapter =
        (Adapter){gpu.most_buffer_bytes,
                  discrete ? vulkan_free_bytes(gpu.info.vendorID, gpu.info.deviceID) : system_free_memory(),
                  discrete, gpu.has_halves};
    snprintf(adapter->name, sizeof adapter->name, "%.*s", (int)gpu.info.device.length, gpu.info.device.data);
    return true;
}

ShimBuffer *shim_buffer(uint32_t bytes) {
    WGPUBufferUsage usage =
        WGPUBufferUsage_Storage | WGPUBufferUsage_Uniform | WGPUBufferUsage_CopySrc | WGPUBufferUsage_CopyDst;
    return (ShimBuffer *)wgpuDeviceCreateBuffer(gpu.device,
                                                &(WGPUBufferDescriptor){.usage = usage, .size = bytes});
}

ShimPipeline *shim_pipeline(const char *source) {
    WGPUShaderSourceWGSL code = {{.sType = WGPUSType_ShaderSourceWGSL}, view_of(source)};
    WGPUShaderModule module =
        wgpuDeviceCreateShaderModule(gpu.device, &(WGPUShaderModuleDescriptor){&code.chain});
    WGPUComputePipelineDescriptor wanted = {.layout = gpu.pipeline_layout,
                                            .compute = {.module = module, .entryPoint = view_of("main")}};
    WGPUComputePipeline pipeline = gpu.faulty ? NULL : wgpuDeviceCreateComputePipeline(gpu.device, &wanted);
    wgpuShaderModuleRelease(module);
    if (gpu.faulty && pipeline) wgpuComputePipelineRelease(pipeline);
    return gpu.faulty ? NULL : (ShimPipeline *)pipeline;
}

ShimGroup *shim_group(ShimBuffer *const buffers[BINDINGS]) {
    WGPUBindGroupEntry entries[BINDINGS];
    for (uint32_t i = 0; i < BINDINGS; i++)
        entries[i] = (WGPUBindGroupEntry){.binding = i,
                                          .buffer = (WGPUBuffer)buffers[i],
                                          .size = i <= BIND_TURNS ? RECORD_BYTES : WGPU_WHOLE_SIZE};
    return (ShimGroup *)wgpuDeviceCreateBindGroup(
        gpu.device,
        &(WGPUBindGroupDescriptor){.layout = gpu.layout, .entryCount = BINDINGS, .entries = entries});
}

void shim_release(ShimBuffer *buffer, ShimPipeline *pipeline, ShimGroup *group) {
    if (group) wgpuBindGroupRelease((WGPUBindGroup)group);
    if (pipeline) wgpuComputePipelineRelease((WGPUComputePipeline)pipeline);
    if (buffer) wgpuBufferRelease((WGPUBuffer)buffer);
}

/* wgpu ends the process if it is given faulty work, so after a fault none is sent. */
static void submit(WGPUCommandEncoder encoder) {
    WGPUCommandBuffer commands = wgpuCommandEncoderFinish(encoder, NULL);
    gpu.unsent_bytes = 0;
    if (!gpu.faulty) wgpuQueueSubmit(gpu.queue, 1, &commands);
    wgpuCommandBufferRelease(commands);
    wgpuCommandEncoderRelease(encoder);
}

/* What is written waits in RAM until something is sent. */
void shim_write(ShimBuffer *buffer, uint32_t offset, const void *bytes, uint32_t size) {
    if (gpu.faulty || !size) return;
    wgpuQueueWriteBuffer(gpu.queue, (WGPUBuffer)buffer, offset, bytes, size);
    gpu.unsent_bytes += size;
    if (gpu.unsent_bytes < MOST_UNSENT_BYTES) return;
    shim_copy(NULL, 0);
    wgpuDevicePoll(gpu.device, true, NULL);
}

void shim_copy(const Copy *copies, uint32_t count) {
    WGPUCommandEncoder encoder = wgpuDeviceCreateCommandEncoder(gpu.device, NULL);
    for (uint32_t i = 0; i < count; i++)
        wgpuCommandEncoderCopyBufferToBuffer(encoder, (WGPUBuffer)copies[i].from, copies[i].from_offset,
                                             (WGPUBuffer)copies[i].to, copies[i].to_offset, copies[i].bytes);
    submit(encoder);
}

void shim_run(const Dispatch *dispatches, uint32_t count) {
    WGPUCommandEncoder encoder = wgpuDeviceCreateCommandEncoder(gpu.device, NULL);
    WGPUComputePassEncoder pass = wgpuCommandEncoderBeginComputePass(encoder, NULL);
    for (const Dispatch *d = dispatches; d < dispatches + count; d++) {
        wgpuComputePassEncoderSetPipeline(pass, (WGPUComputePipeline)d->pipeline);
        wgpuComputePassEncoderSetBindGroup(pass, 0, (WGPUBindGroup)d->group, 2,
                                           (uint32_t[]){d->params * RECORD_BYTES, d->turn * RECORD_BYTES});
        wgpuComputePassEncoderDispatchWorkgroups(pass, d->grid[0], d->grid[1], d->grid[2]);
    }
    wgpuComputePassEncoderEnd(pass);
    wgpuComputePassEncoderRelease(pass);
    submit(encoder);
}

/* Another thread's wait may be the one that calls this. */
static void on_mapping(WGPUMapAsyncStatus status, WGPUStringView message, void *over, void *b) {
    (void)b;
    if (status != WGPUMapAsyncStatus_Success)
        note_fault(ERROR_DEVICE, "the GPU's results cannot be read", message);
    *(atomic_bool *)over = true;
}

static void read_piece(Copy copy, uint8_t *out) {
    atomic_bool over = false;
    shim_copy(&copy, 1);
    wgpuBufferMapAsync(gpu.landing, WGPUMapMode_Read, 0, copy.bytes,
                       (WGPUBufferMapCallbackInfo){.callback = on_mapping, .userdata1 = &over});
    while (!over) wgpuDevicePoll(gpu.device, true, NULL);
    if (!gpu.faulty) memcpy(out, wgpuBufferGetConstMappedRange(gpu.landing, 0, copy.bytes), copy.bytes);
    wgpuBufferUnmap(gpu.landing);
}

bool shim_wait(ShimBuffer *buffer, uint32_t offset, void *out, uint32_t size, Error *error) {
    if (!size && gpu.unsent_bytes) shim_copy(NULL, 0);
    if (!size && !gpu.lost) wgpuDevicePoll(gpu.device, true, NULL);
    pthread_mutex_lock(&gpu.landing_lock);
    for (uint32_t at = 0, bytes; at < size && !gpu.faulty; at += bytes) {
        bytes = MIN(size - at, LANDING_BYTES);
        read_piece((Copy){(ShimBuffer *)gpu.landing, buffer, 0, offset + at, bytes}, (uint8_t *)out + at);
    }
    pthread_mutex_unlock(&gpu.landing_lock);
    if (!gpu.faulty) return true;
    pthread_mutex_lock(&gpu.fault_lock);
    *error = gpu.fault;
    gpu.faulty = gpu.lost;
    pthread_mutex_unlock(&gpu.fault_lock);
    return fail_remedy(error, error->code == ERROR_OUT_OF_MEMORY ? "Lower --vram, or use --device cpu."
                                                                 : "Start again, or use --device cpu.");
}

__attribute__((visibility("default"))) DevicePluginEntry weir_device_plugin;

const DeviceApi *weir_device_plugin(void) {
    return webgpu_device();
}
