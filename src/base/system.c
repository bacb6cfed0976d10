#include "base/system.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/random.h"
#include "base/size.h"

#define ABSENT UINT64_MAX

/* The number at the start of a small file, or after `label` at the start of one of its lines. */
static uint64_t read_number(const char *folder, const char *name, const char *label) {
    Buffer path = {0}, text = {0};
    Error ignored;
    uint64_t number = ABSENT;
    buffer_printf(&path, "%s/%s", folder, name);
    buffer_add_byte(&text, '\n');
    if (!path.failed && file_read_all(path.data, 1 << 20, &text, &ignored)) {
        char *start = strstr(text.data, label), *end;
        if (start) {
            start += strlen(label);
            long long value = strtoll(start, &end, 10);
            if (end != start && value >= 0) number = (uint64_t)value;
        }
    }
    buffer_free(&path);
    buffer_free(&text);
    return number;
}

/* The least that `limit` gives for this process's control group and those above it. `controller` is a
 * version 1 name, or "" for version 2. */
static uint64_t cgroup_least(const char *controller, uint64_t (*limit)(const char *folder)) {
    Buffer groups = {0}, folder = {0};
    Error ignored;
    char marker[32];
    snprintf(marker, sizeof marker, ":%s:", controller);
    buffer_printf(&folder, "/sys/fs/cgroup/%s", controller);
    size_t root = folder.size;
    if (file_read_all("/proc/self/cgroup", 1 << 20, &groups, &ignored)) {
        const char *line = strstr(groups.data, marker);
        if (line) buffer_append(&folder, line + strlen(marker), strcspn(line + strlen(marker), "\n"));
    }
    uint64_t least = ABSENT;
    while (!folder.failed) {
        uint64_t here = limit(folder.data);
        least = MIN(least, here);
        if (folder.size <= root) break;
        buffer_truncate(&folder, (size_t)(strrchr(folder.data, '/') - folder.data));
    }
    buffer_free(&groups);
    buffer_free(&folder);
    return least;
}

static uint64_t quota_cores(const char *folder) {
    uint64_t quota = read_number(folder, "cpu.max", "\n"), period = read_number(folder, "cpu.max", " ");
    if (quota == ABSENT) {
        quota = read_number(folder, "cpu.cfs_quota_us", "\n");
        period = read_number(folder, "cpu.cfs_period_us", "\n");
    }
    return quota == ABSENT || period == ABSENT || period == 0 ? ABSENT : quota / period;
}

static uint64_t physical_cores(void) {
#ifdef __linux__
    cpu_set_t allowed, cores;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return (uint64_t)sysconf(_SC_NPROCESSORS_ONLN);
    CPU_ZERO(&cores);
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed)) continue;
        char folder[64];
        snprintf(folder, sizeof folder, "/sys/devices/system/cpu/cpu%u/topology", cpu);
        uint64_t first_sibling = read_number(folder, "thread_siblings_list", "\n");
        CPU_SET(first_sibling < CPU_SETSIZE ? first_sibling : cpu, &cores);
    }
    return (uint64_t)CPU_COUNT(&cores);
#else
    return (uint64_t)sysconf(_SC_NPROCESSORS_ONLN);
#endif
}

uint32_t system_cores(void) {
    uint64_t limits[] = {physical_cores(), cgroup_least("", quota_cores),
                         cgroup_least("cpu,cpuacct", quota_cores)};
    uint64_t cores = CPU_SETSIZE;
    for (size_t i = 0; i < COUNT_OF(limits); i++) cores = MIN(cores, limits[i]);
    return (uint32_t)MAX(cores, 1);
}

static uint64_t group_limit(const char *folder) {
    uint64_t limits[] = {read_number(folder, "memory.max", "\n"), read_number(folder, "memory.high", "\n"),
                         read_number(folder, "memory.limit_in_bytes", "\n")};
    return MIN(limits[0], MIN(limits[1], limits[2]));
}

/* Page cache can be reclaimed, except for the part of it that is shared memory. */
static uint64_t group_headroom(const char *folder) {
    static const char *const lasting[] = {"\nanon ", "\ntotal_rss ", "\nshmem "};
    uint64_t room = group_limit(folder);
    for (size_t i = 0; room != ABSENT && i < COUNT_OF(lasting); i++) {
        uint64_t used = read_number(folder, "memory.stat", lasting[i]);
        if (used != ABSENT) room -= MIN(used, room);
    }
    return room;
}

static uint64_t least_memory(const char *label, uint64_t (*limit)(const char *folder)) {
    uint64_t kibibytes = read_number("/proc", "meminfo", label);
    uint64_t machine = kibibytes == ABSENT ? ABSENT : kibibytes << 10;
    uint64_t v2 = cgroup_least("", limit), v1 = cgroup_least("memory", limit);
    return MIN(machine, MIN(v1, v2));
}

uint64_t system_free_memory(void) {
    return least_memory("\nMemAvailable:", group_headroom);
}

uint64_t system_total_memory(void) {
    return least_memory("\nMemTotal:", group_limit);
}

static uint64_t own_memory(const char *label) {
    uint64_t kibibytes = read_number("/proc/self", "status", label);
    return kibibytes == ABSENT ? 0 : kibibytes << 10;
}

uint64_t system_rss(void) {
    return own_memory("\nVmRSS:");
}

/* Not getrusage, whose figure is inherited from the process that started this one. */
uint64_t system_peak_rss(void) {
    return own_memory("\nVmHWM:");
}

double system_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

uint64_t system_entropy(void) {
    static atomic_uint calls;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    Random mix = {((uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec) ^ (uint64_t)getpid() << 40};
    mix.state = random_bits(&mix) + atomic_fetch_add(&calls, 1);
    return random_bits(&mix);
}
