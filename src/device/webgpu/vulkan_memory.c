#include "device/webgpu/vulkan_memory.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include "base/size.h"

static const uint64_t ASSUMED_BYTES = (uint64_t)4 << 30;

static PFN_vkGetInstanceProcAddr find_call;
static VkInstance instance;

#define CALL(name) ((PFN_##name)find_call(instance, #name))

static void start(void) {
    void *library = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
    void *symbol = library ? dlsym(library, "vkGetInstanceProcAddr") : NULL;
    memcpy((void *)&find_call, (void *)&symbol, sizeof symbol);
    VkApplicationInfo program = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_1};
    VkInstanceCreateInfo wanted = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &program};
    if (symbol && CALL(vkCreateInstance)(&wanted, NULL, &instance) != VK_SUCCESS) instance = NULL;
}

/* A driver that keeps no budget leaves it at 0. */
static uint64_t largest_heap(VkPhysicalDevice card) {
    VkPhysicalDeviceMemoryBudgetPropertiesEXT use = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    VkPhysicalDeviceMemoryProperties2 memory = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2, &use};
    uint64_t most = 0;
    CALL(vkGetPhysicalDeviceMemoryProperties2)(card, &memory);
    for (uint32_t i = 0; i < memory.memoryProperties.memoryHeapCount; i++) {
        VkMemoryHeap heap = memory.memoryProperties.memoryHeaps[i];
        uint64_t budget = use.heapBudget[i] ? use.heapBudget[i] : heap.size;
        if (heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT)
            most = MAX(most, budget - MIN(use.heapUsage[i], budget));
    }
    return most;
}

uint64_t vulkan_free_bytes(uint32_t vendor, uint32_t device) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    VkPhysicalDevice cards[16];
    uint32_t count = COUNT_OF(cards);
    pthread_once(&once, start);
    if (!instance || CALL(vkEnumeratePhysicalDevices)(instance, &count, cards) < VK_SUCCESS)
        return ASSUMED_BYTES;
    for (uint32_t i = 0; i < count; i++) {
        VkPhysicalDeviceProperties card;
        CALL(vkGetPhysicalDeviceProperties)(cards[i], &card);
        if (card.vendorID == vendor && card.deviceID == device) return largest_heap(cards[i]);
    }
    return ASSUMED_BYTES;
}
