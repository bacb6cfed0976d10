/* weir pull, list, rm and convert */
#include <stdio.h>
#include <stdlib.h>

#include "cli/cli.h"

static void print_path(const Call *call, const char *path) {
    if (!is_on(call, OPTION_JSON)) {
        console_clear_status();
        puts(path);
        return;
    }
    Buffer out = {0};
    report_open(&out, NULL, '{');
    report_text(&out, "path", str_from(path));
    report_print(&out, '}');
}

int command_pull(const Call *call) {
    char *path;
    if (weir_store_pull(store_from_environment(), call->model, call->settings[OPTION_FILE].text, &path) !=
        WEIR_OK)
        return report_library_error();
    print_path(call, path);
    weir_free(path);
    return EXIT_SUCCESS;
}

static void list_for_people(void *count, const weir_store_entry *entry) {
    ++*(size_t *)count;
    printf("%8.2f GB  %s%s%s\n", (double)entry->bytes / 1e9, entry->name, entry->file ? " --file " : "",
           entry->file ? entry->file : "");
}

static void list_as_json(void *out, const weir_store_entry *entry) {
    report_open(out, NULL, '{');
    report_text(out, "name", str_from(entry->name));
    report_text(out, "file", str_from(entry->file));
    report_text(out, "path", str_from(entry->path));
    report_count(out, "bytes", entry->bytes);
    report_close(out, '}');
}

int command_list(const Call *call) {
    const weir_store_options *store = store_from_environment();
    Buffer out = {0};
    size_t count = 0;
    bool json = is_on(call, OPTION_JSON);
    report_open(&out, NULL, '[');
    weir_status status =
        json ? weir_store_list(store, list_as_json, &out) : weir_store_list(store, list_for_people, &count);
    if (status == WEIR_OK && json) report_print(&out, ']');
    if (status == WEIR_OK && !json && count == 0)
        log_line(&console, LOG_INFO, "no models in %s", store->cache);
    buffer_free(&out);
    return status == WEIR_OK ? EXIT_SUCCESS : report_library_error();
}

int command_rm(const Call *call) {
    uint64_t freed;
    if (weir_store_remove(store_from_environment(), call->model, &freed) != WEIR_OK)
        return report_library_error();
    if (!is_on(call, OPTION_JSON)) {
        printf("Removed %s, which frees %.2f GB\n", call->model, (double)freed / 1e9);
        return EXIT_SUCCESS;
    }
    Buffer out = {0};
    report_open(&out, NULL, '{');
    report_count(&out, "freed_bytes", freed);
    report_print(&out, '}');
    return EXIT_SUCCESS;
}

int command_convert(const Call *call) {
    const Setting *s = call->settings;
    weir_convert_options how = {.size = sizeof how,
                                .store = store_from_environment(),
                                .file = s[OPTION_FILE].text,
                                .quant = s[OPTION_QUANT].text,
                                .threads = s[OPTION_THREADS].integer,
                                .progress = console_progress,
                                .log = console_log};
    catch_interrupts(NULL); /* so that the unfinished file is removed */
    if (weir_convert(call->model, s[OPTION_OUT].text, &how) != WEIR_OK) return report_library_error();
    print_path(call, s[OPTION_OUT].text);
    return EXIT_SUCCESS;
}
