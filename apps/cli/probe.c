/* weir probe */
#include "cli/looking.h"

static void print_store(const char *title, const Json *store) {
    printf("%-8s", title);
    print_bytes(number_at(store, "free_bytes"));
    fputs(" free", stdout);
    if (json_get(store, "total_bytes")) printf(" of %.2f GB", number_at(store, "total_bytes") / 1e9);
    if (json_get(store, "path")) fputs(" in ", stdout), print_text(json_get(store, "path"));
    if (json_get(store, "name")) fputs(" on ", stdout), print_text(json_get(store, "name"));
    if (json_get(store, "bytes_per_s")) printf(", read at %.2f GB/s", number_at(store, "bytes_per_s") / 1e9);
    putchar('\n');
}

static void print_machine(const Json *machine) {
    const Json *cpu = json_get(machine, "cpu"), *gpus = json_get(machine, "gpus");
    printf("CPU     %.0f usable cores with ", number_at(cpu, "cores"));
    print_list(json_get(cpu, "features"));
    fputs("; kernels: ", stdout);
    print_list(json_get(cpu, "kernels"));
    putchar('\n');
    print_store("Memory", json_get(machine, "memory"));
    for (size_t i = 0; i < json_length(gpus); i++) print_store("GPU", json_at(gpus, i));
    if (json_length(gpus) == 0) {
        fputs("GPU     none: ", stdout);
        print_text(json_get(machine, "no_gpu_reason"));
        putchar('\n');
    }
    print_store("Disk", json_get(machine, "disk"));
}

int command_probe(const Call *call) {
    char *json;
    console_status("Measuring");
    weir_status status = weir_probe(store_from_environment(), &json);
    return show_answer(call, status, json, print_machine);
}
